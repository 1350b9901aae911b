"""Wires the gateway together."""

import asyncio
import gc
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
import structlog

from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.probes import serve_http
from seatrial_common.process.service import Component, run_service
from seatrial_common.process.slow_clients import CLIENT_SECONDS
from seatrial_common.queries.flow import GATEWAY
from seatrial_common.queries.keys import digest_secret
from seatrial_common.queries.policy import variables_of
from seatrial_common.stages.registry import Presence
from seatrial_gateway.access import Access
from seatrial_gateway.announcement import announce, keep_announcing, own_address
from seatrial_gateway.hosted.runs import HostedRuns
from seatrial_gateway.keys import Keys
from seatrial_gateway.mesh.router import Router
from seatrial_gateway.routing import Gateway
from seatrial_gateway.server import application
from seatrial_gateway.settings import GatewaySettings
from seatrial_gateway.view import View
from seatrial_log.log import Log
from seatrial_log.transit import Publisher
from seatrial_runtimes.factory import open_runtime

log = structlog.get_logger()

_OPEN_FILES = 65_536
_LAST_STORE_SECONDS = 3
_GC_THRESHOLD = 20_000
"""Open requests hold many objects and leave few cycles. With Python's 700, collections took an eighth of the CPU."""


@asynccontextmanager
async def lifespan(settings: GatewaySettings, bus: Bus) -> AsyncIterator[list[Component]]:
    await bus.put(variables_of("gateway", settings, among=["providers"]))
    connector = aiohttp.TCPConnector(limit=0)  # Each model has a budget of its own.
    options = {"Content-Type": "application/json"}
    async with (
        aiohttp.ClientSession(connector=connector, headers=options, cookie_jar=aiohttp.DummyCookieJar()) as session,
        open_runtime(settings) as runtime,
    ):
        await (view := View(bus, settings, runtime.read_secret)).load()
        keys = Keys(bus.for_requests(), settings)
        router = Router(view, session, keys)
        await asyncio.gather(keys.refresh(), router.spending.load(), router.recording.refresh())
        access = Access(settings, keys)
        records = Publisher(bus.for_requests())
        secret = await digest_secret(bus)
        gateway = Gateway(settings, bus.for_requests(), runtime, access, view, router, Log(settings), records, secret)
        app = application(gateway)
        app.add_routes(HostedRuns(gateway, session).routes())
        host = settings.gateway_host
        client_timeout = min(CLIENT_SECONDS, settings.default_profile.mesh_timeout)
        meter = router.meter
        try:
            async with serve_http(app, host, settings.gateway_port, client_timeout) as port:
                log.info("The gateway listens", port=port)
                await announce(bus, address := own_address(settings, port))
                await (presence := Presence(bus, GATEWAY)).announce()
                yield [
                    presence.keep,
                    view.follow,
                    view.leaderboard.follow_ratings,
                    meter.keep_storing,
                    router.canaries.keep_storing,
                    router.spending.follow,
                    router.recording.follow,
                    records.keep_flushing,
                    keys.follow,
                    lambda: keep_announcing(bus, address),
                ]
        finally:
            with suppress(TimeoutError, SeatrialError):  # After the last request has ended.
                await asyncio.wait_for(asyncio.gather(meter.store(), records.flush()), _LAST_STORE_SECONDS)


def main() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # An open request takes two, and many systems allow 1,024.
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    gc.freeze()  # Otherwise each full collection walks all that was imported.
    gc.set_threshold(_GC_THRESHOLD)
    run_service("gateway", GatewaySettings, lifespan)
