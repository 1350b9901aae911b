"""A scripted predictor, for the ways of failing that a real one cannot be asked for."""

from contextlib import asynccontextmanager

from aiohttp import web

from seatrial_common.contract.events import EndpointMoved
from seatrial_common.process.probes import serve_http


def reply(text="Hello.", tokens=1):
    usage = {"prompt_tokens": 1, "completion_tokens": tokens, "total_tokens": 1 + tokens}
    return web.json_response({"predictions": [text], "model_input": "", "usage": usage})


def chat_reply(*texts, prompt_tokens=1, tokens=1, **more):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens, "total_tokens": prompt_tokens + tokens}
    return web.json_response({"choices": [{"message": {"content": text, **more}} for text in texts], "usage": usage})


@asynccontextmanager
async def scripted(answer, bus=None, submission_id="model_v1", healthy=lambda: True, two_formats=False):
    """`answer` takes a request's number and body. With a bus, the endpoint is announced."""
    bodies = []

    async def predict(request):
        bodies.append(await request.json())
        return await answer(len(bodies), bodies[-1])

    async def health(_request):
        return web.json_response({}, status=200 if healthy() else 500)

    async def models(_request):
        formats = {"predict_format": "formatter", "chat_format": "chat_template" if two_formats else "formatter"}
        return web.json_response({"data": [{"id": submission_id, **formats}]})

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", predict), web.get("/v1/models", models)])
    app.add_routes([web.post("/predict", predict), web.post("/rewards", predict), web.get("/healthz", health)])
    async with serve_http(app, "127.0.0.1", 0) as port:
        endpoint = f"http://127.0.0.1:{port}"
        if bus:
            await bus.append_once(EndpointMoved(submission_id=submission_id, run=1, endpoint=endpoint))
        yield endpoint, bodies
