"""A client that is slow to send or to read holds nothing past the timeout."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web
from yarl import URL

from seatrial_common.process.probes import serve_http
from tests.support.gateway import OPERATOR_KEY, deploy, gateway
from tests.support.waiting import eventually

EVENTS = 6000
EVENT = b'data: {"text": "%s"}\n\n' % (b"x" * 1000)


@pytest.fixture
def seconds():
    return 2


@pytest.fixture
async def api(managed, seconds):
    async with gateway(hardware_profiles={"cpu": {"mesh_timeout": seconds}}, mesh_connections=1) as client:
        yield client


@asynccontextmanager
async def connected(api):
    """With a small buffer, so that what the client does not read stays with the server."""
    with socket.socket() as raw:
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        raw.connect(("127.0.0.1", URL(api.url).port))
        raw.setblocking(False)
        yield raw


def head(length):
    headers = f"Host: localhost\r\nAuthorization: Bearer {OPERATOR_KEY}\r\nContent-Length: {length}"
    return f"POST /v1/completions HTTP/1.1\r\n{headers}\r\n\r\n".encode()


async def until_closed(raw):
    received = b""
    with suppress(ConnectionError):
        while chunk := await asyncio.get_running_loop().sock_recv(raw, 2**16):
            received += chunk
    return received


@pytest.mark.parametrize(
    ("sent", "answers"),
    [
        (b"", []),
        (head(9)[:30], []),
        (head(9) + b"{", [b"408"]),
        (head(2) + b"{}", [b"400"]),
    ],
    ids=["nothing", "half its headers", "half its body", "half of a second request"],
)
@pytest.mark.timeout(60)
async def test_one_that_stops_sending_is_dropped(api, sent, answers):
    async with connected(api) as raw:
        raw.send(sent)
        received = b""
        if answers == [b"400"]:
            received = await asyncio.get_running_loop().sock_recv(raw, 2**16)
            raw.send(head(9)[:30])
        received += await until_closed(raw)
    assert [each[:3] for each in received.split(b"HTTP/1.1 ")[1:]] == answers


@pytest.mark.timeout(60)
@pytest.mark.parametrize("seconds", [5])  # The gateway must also read the model's 6 MB within it.
async def test_one_that_stops_reading_frees_the_model_at_once_and_is_dropped(api, managed):
    sent = []

    async def stream(request):
        if not (await request.json())["stream"]:
            return web.json_response({"choices": [{"text": "Hello."}]})
        await (response := web.StreamResponse(headers={"Content-Type": "text/event-stream"})).prepare(request)
        await response.write_eof(EVENT * EVENTS + b"data: [DONE]\n\n")
        sent.append(response)
        return response

    async def answers():
        return "choices" in await api("POST", "/v1/completions", {"model": given, "stream": False}, status=None)

    def is_dropped():
        with suppress(ConnectionError):
            raw.send(b" ")
            return False
        return True

    (app := web.Application()).router.add_post("/v1/completions", stream)
    async with serve_http(app, "127.0.0.1", 0) as port:
        given = await deploy(managed, "a/a", f"http://127.0.0.1:{port}")
        body = json.dumps({"model": given, "stream": True}).encode()
        async with connected(api) as raw:  # Only now, since a connection that waits for the deployment may be dropped.
            raw.send(head(len(body)) + body)
            await eventually(lambda: sent)
            await eventually(answers)
            await eventually(is_dropped)
            assert len(await until_closed(raw)) < len(EVENT) * EVENTS
