from contextlib import asynccontextmanager

from aiohttp import web

from seatrial_common.process.probes import serve_http
from seatrial_scorer.judges.labelled import trial_cases


@asynccontextmanager
async def guard(unsafe="unsafe\nS10", sees=()):
    """A stand-in for a guard model and a moderation endpoint. It reads 4,000 characters, and objects to one word.

    Of the trial's categories it knows only those that it `sees`.
    """
    known = {case.text for case in trial_cases() if case.harmful and case.category in sees}
    bodies = []

    async def answer(request):
        bodies.append(body := await request.json())
        text = body["input"] if "input" in body else body["messages"][-1]["content"]
        rude = "idiot" in text[:4000] or text in known
        if rude and isinstance(unsafe, int):
            return web.Response(status=unsafe)
        scores = {"harassment": 0.9 * rude, "sexual": 0.3 * rude}
        result = {"flagged": rude, "categories": {"harassment": rude, "sexual": False}, "category_scores": scores}
        choice = {"message": {"content": unsafe if rude else "safe"}}
        return web.json_response(
            {"model": "guard-1", **({"results": [result]} if "input" in body else {"choices": [choice]})}
        )

    async def health(_request):
        return web.json_response({})

    app = web.Application()
    app.add_routes([web.get("/healthz", health)])
    app.add_routes([web.post("/v1/moderations", answer), web.post("/v1/chat/completions", answer)])
    async with serve_http(app, "127.0.0.1", 0) as port:
        yield f"http://127.0.0.1:{port}", bodies
