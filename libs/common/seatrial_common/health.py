"""`/healthz`, `/readyz` and `/metrics`."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from seatrial_common.errors import PlatformError


async def metrics(_request: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})


def health_app(is_ready: Callable[[], bool]) -> web.Application:
    """Liveness does not depend on the bus: restarting a service mends no outage."""

    async def alive(_request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(request: web.Request) -> web.Response:
        return await alive(request) if is_ready() else web.json_response({"status": "not ready"}, status=503)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
    return app


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[int]:
    """Serves an app, and yields its port. A handler is cancelled when its client leaves."""
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=30)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=2048).start()
        except OSError as error:
            raise PlatformError(
                "port_taken", f"Cannot listen on {host}:{port}: {error.strerror}", "Choose another port."
            ) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
