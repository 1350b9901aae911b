"""A stand-in for a model that answers at once. It runs as a process of its own, on the port that it is given.

It and the clients in `load.py` speak just enough HTTP, because they share the cores with the gateway that is measured.
"""

import asyncio
import re
import sys
from contextlib import closing, suppress
from typing import Any

import uvloop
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
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\n%s\r\n\r\n"
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_BARRIERS = dict[int, asyncio.Barrier]()


async def read_body(reader: asyncio.StreamReader, head: bytes) -> bytes:
    """Read the body of a request or a response that gives its length."""
    return await reader.readexactly(int(found[1])) if (found := _LENGTH.search(head)) else b""


async def _answer(body: dict[str, Any], writer: asyncio.StreamWriter) -> None:
    """Answer a chat request, with one write for each event. A request with a `seed` waits until that many are open."""
    if count := body.get("seed"):
        await _BARRIERS.setdefault(count, asyncio.Barrier(count)).wait()
    if not body.get("stream"):
        writer.write(_HEAD % (b"application/json", b"Content-Length: %d" % len(_WHOLE)) + _WHOLE)
        return
    writer.write(_HEAD % (b"text/event-stream", b"Transfer-Encoding: chunked"))
    usage = [_USAGE_EVENT] if body.get("stream_options", {}).get("include_usage") else []
    for chunk in (*_EVENTS, *usage, b"data: [DONE]\n\n", b""):
        writer.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))


async def _serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            await _answer(from_json(await read_body(reader, head) or b"{}"), writer)


async def _serve(port: int) -> None:
    await (await asyncio.start_server(_serve_connection, "127.0.0.1", port, backlog=2048)).serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
