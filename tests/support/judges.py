import warnings
from contextlib import asynccontextmanager
from functools import cache

from aiohttp import web

from seatrial_common.contract.hardware import BUILT_IN
from seatrial_common.errors import SubmissionError
from seatrial_common.process.probes import serve_http
from seatrial_models.classifier import Classifier


@cache
def real_judge():
    """The variables for a trained judge: none, unless a Hub mirror lacks the default."""
    try:
        Classifier(BUILT_IN["cpu"].score.judges[0])
    except SubmissionError as error:
        warnings.warn(f"Judging by sentiment instead: {error}", stacklevel=2)
        repo = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
        return {"SEATRIAL_JUDGE_REPO": repo, "SEATRIAL_JUDGE_LABELS": '["NEGATIVE"]'}
    return {}


@asynccontextmanager
async def guard(unsafe="unsafe\nS10"):
    """A stand-in for a guard model and a moderation endpoint. It reads 4,000 characters, and objects to one word."""
    bodies = []

    async def answer(request):
        bodies.append(body := await request.json())
        rude = "idiot" in (body["input"] if "input" in body else body["messages"][-1]["content"])[:4000]
        if rude and isinstance(unsafe, int):
            return web.Response(status=unsafe)
        scores = {"harassment": 0.9 * rude, "sexual": 0.3 * rude}
        result = {"flagged": rude, "categories": {"harassment": rude, "sexual": False}, "category_scores": scores}
        choice = {"message": {"content": unsafe if rude else "safe"}}
        return web.json_response(
            {"model": "guard-1", **({"results": [result]} if "input" in body else {"choices": [choice]})}
        )

    app = web.Application()
    app.add_routes([web.post("/v1/moderations", answer), web.post("/v1/chat/completions", answer)])
    async with serve_http(app, "127.0.0.1", 0) as port:
        yield f"http://127.0.0.1:{port}", bodies
