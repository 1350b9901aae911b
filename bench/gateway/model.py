"""A stand-in for a model that answers at once. It runs as a process of its own, on the port that it is given."""

import asyncio
import sys

import uvloop
from aiohttp import web
from pydantic_core import from_json, to_json

PIECES = [f" {word}" for word in "The tide turns at noon , so we should leave the harbour well before then .".split()]  # noqa: SIM905
REPLY = "".join(PIECES)
USAGE = {"prompt_tokens": 1200, "completion_tokens": len(PIECES), "total_tokens": 1200 + len(PIECES)}


def _json(kind: str, choice: dict[str, object] | None, **more: object) -> bytes:
    choices = [{"index": 0, "finish_reason": None, **choice}] if choice else []
    return to_json({"id": "chatcmpl-1", "object": kind, "created": 1, "model": "bench", "choices": choices, **more})


def _event(choice: dict[str, object] | None, **more: object) -> bytes:
    return b"data: %s\n\n" % _json("chat.completion.chunk", choice, **more)


_MESSAGE = {"role": "assistant", "content": REPLY}
_WHOLE = _json("chat.completion", {"message": _MESSAGE, "finish_reason": "stop"}, usage=USAGE)
_EVENTS = [
    _event({"delta": {"role": "assistant", "content": ""}}),
    *(_event({"delta": {"content": piece}}) for piece in PIECES),
    _event({"delta": {}, "finish_reason": "stop"}),
]
_USAGE_EVENT = _event(None, usage=USAGE)
_BARRIERS = dict[int, asyncio.Barrier]()


async def _complete(request: web.Request) -> web.StreamResponse:
    """Answer a chat request. One with a `seed` waits until that many are open."""
    body = from_json(await request.read())
    if count := body.get("seed"):
        await _BARRIERS.setdefault(count, asyncio.Barrier(count)).wait()
    if not body.get("stream"):
        return web.Response(body=_WHOLE, content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for event in _EVENTS:
        await response.write(event)
    if body.get("stream_options", {}).get("include_usage"):
        await response.write(_USAGE_EVENT)
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def _ready(_request: web.Request) -> web.Response:
    return web.Response()


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", _complete), web.get("/readyz", _ready)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=2048, loop=uvloop.new_event_loop())
