"""Drops a client that is slow to send a request, or to read its answer. aiohttp waits an hour for one, or for ever."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import cast

from aiohttp import web

CLIENT_SECONDS = 30


class SlowClientGuard(asyncio.Protocol):
    """Wraps aiohttp's protocol for one connection, and aborts it if the client is slow to send headers or to read.

    A slow request body is left to `read_object`, which can answer with the reason.
    """

    def __init__(self, inner: asyncio.Protocol, seconds: float) -> None:
        self.seconds = seconds
        self._inner = inner
        self._in_request = False
        self._sending: asyncio.TimerHandle | None = None
        self._reading: asyncio.TimerHandle | None = None
        self._left_to_read = seconds
        """The seconds left for reading this whole answer, so that reading a little now and then does not reset them."""
        self._paused_at = 0.0

    def request_began(self) -> None:
        _cancel(self._sending)
        self._sending = None
        self._in_request = True
        self._left_to_read = self.seconds

    def request_ended(self) -> None:
        self._in_request = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._sending = self._drop_in(self.seconds)
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if not self._in_request and self._sending is None:
            self._sending = self._drop_in(self.seconds)
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._paused_at = time.monotonic()
        self._reading = self._drop_in(self._left_to_read)
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        _cancel(self._reading)
        self._left_to_read -= time.monotonic() - self._paused_at
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._sending)
        _cancel(self._reading)
        self._inner.connection_lost(exc)

    def _drop_in(self, seconds: float) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(seconds, self._transport.abort)


def guard_of(request: web.Request) -> SlowClientGuard | None:
    """Return the guard of the request's connection, or None once the client has left."""
    protocol = request.transport.get_protocol() if request.transport else None
    return protocol if isinstance(protocol, SlowClientGuard) else None


@web.middleware
async def track_requests(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """Tell the connection's guard when each request begins and ends."""
    if guard := guard_of(request):
        guard.request_began()
    try:
        return await handler(request)
    finally:
        if guard:
            guard.request_ended()


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer:
        timer.cancel()
