"""Finishes what a worker that died or froze has left half done to a server."""

import asyncio

import structlog

from seatrial_common.contract.events import StageName
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.outcomes import has_ended
from seatrial_deployer.attachments import Attachments
from seatrial_deployer.servers import Server, all_servers
from seatrial_deployer.starts import Starts

log = structlog.get_logger()


class ServerSweeper:
    def __init__(self, bus: Bus, attachments: Attachments, starts: Starts, interval: float) -> None:
        self._bus = bus
        self._attachments = attachments
        self._starts = starts
        self._interval = interval

    async def run(self) -> None:
        while True:
            for server in await all_servers(self._bus):
                try:
                    await self._sweep(server)
                except SeatrialError as error:
                    log.warning("A server cannot be swept", name=server.name, error=error.message)
            await asyncio.sleep(self._interval)

    async def _sweep(self, server: Server) -> None:
        if not server.runs:
            await self._attachments.remove(server)
        for tenant in server.runs:
            if await has_ended(self._bus, StageName.TEARDOWN, tenant.submission_id, tenant.run):
                await self._attachments.leave(server.key or "", tenant)
        if server.state == "asleep":
            await self._starts.finish_sleep(server)
