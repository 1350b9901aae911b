"""Serves an HTTP application, and builds the one with a service's `/healthz`, `/readyz` and `/metrics`."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from seatrial_common.errors import PlatformError, SeatrialError
from seatrial_common.process.http import error_body
from seatrial_common.process.slow_clients import CLIENT_SECONDS, SlowClientGuard, track_requests

FINISH_SECONDS = 30
"""How long open requests may go on after a server is told to stop."""


async def metrics(_request: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})


def readiness(outage: SeatrialError | None) -> web.Response:
    if outage is None:
        return web.json_response({"status": "ok"})
    return web.json_response(
        {"status": "not ready", **error_body(outage.code, outage.message, outage.remedy)}, status=503
    )


def health_app(
    is_ready: Callable[[], bool], check: Callable[[], Awaitable[SeatrialError | None]] | None = None
) -> web.Application:
    """Build the application with a service's health routes.

    `check` returns the outage, if any, that keeps a started service from working. Only readiness calls it, because a
    failed liveness probe restarts the service, and that ends no outage.
    """

    async def alive(_request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(_request: web.Request) -> web.Response:
        if not is_ready():
            return web.json_response({"status": "not ready"}, status=503)
        return readiness(await check() if check else None)

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", alive), web.get("/health", alive), web.get("/readyz", ready), web.get("/metrics", metrics)]
    )
    return app


@asynccontextmanager
async def serve_http(
    app: web.Application, host: str, port: int, client_timeout: float = CLIENT_SECONDS
) -> AsyncIterator[int]:
    """Serve an app, and yield its port. A handler is cancelled when its client leaves, or is dropped as too slow."""
    app.middlewares.insert(0, track_requests)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=FINISH_SECONDS)
    await runner.setup()

    def accept() -> SlowClientGuard:
        assert runner.server is not None
        return SlowClientGuard(runner.server(), client_timeout)

    try:
        try:
            server = await asyncio.get_running_loop().create_server(accept, host, port, backlog=2048)
        except OSError as error:
            raise PlatformError(
                "port_taken", f"Cannot listen on {host}:{port}: {error.strerror}", "Choose another port."
            ) from None
        with closing(server):
            yield server.sockets[0].getsockname()[1]
    finally:
        await runner.cleanup()
