"""Puts idle servers to sleep: after their `sleep_after`, or to make room in a budget that is full."""

import asyncio
import time
from contextlib import suppress

import aiohttp
import structlog

from seatrial_common.contract.events import Reason
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.pools import MEMORY, Pool
from seatrial_common.stages.waking import is_kept_awake
from seatrial_deployer.servers import Server, all_servers
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployer.starts import Starts
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime

log = structlog.get_logger()

LEAST_IDLE_SECONDS = 5.0
"""Before a server makes room, so that the request which woke it has been served."""
_WAKES = "A request through the gateway wakes it."
_MADE_ROOM = Reason(code="made_room", message="It was idle longest when another model needed room.", remedy=_WAKES)


class Sleeper:
    def __init__(self, bus: Bus, runtime: Runtime, budget: Budget, starts: Starts, settings: DeployerSettings) -> None:
        self._bus = bus
        self._runtime = runtime
        self._budget = budget
        self._starts = starts
        self._settings = settings
        self._used_at: dict[str, float] = {}
        """The latest that any replica of a server has reported. Each look reaches one of them."""

    async def run(self) -> None:
        while True:
            try:
                await self.look()
            except SeatrialError as error:
                log.warning("Idle servers cannot be looked for", error=error.message)
            await asyncio.sleep(self._settings.reconcile_interval)

    async def look(self) -> None:
        full = [pool for pool in await self._budget.pools() if pool.queue]
        if not full and not any(profile.sleep_after for profile in self._settings.profiles.values()):
            return
        everyone = await all_servers(self._bus)
        self._used_at = {it.name: self._used_at[it.name] for it in everyone if it.name in self._used_at}
        candidates = [server for server in everyone if self._may_sleep(server, full)]
        looks = zip(await asyncio.gather(*map(self._idle_seconds, candidates)), candidates, strict=True)
        idle = sorted(((seconds, server) for seconds, server in looks if seconds), key=lambda each: -each[0])
        for seconds, server in idle:
            limit = self._settings.profiles[server.hardware].sleep_after
            if limit and seconds >= limit and await self._idle_seconds(server) >= limit:  # Others may have taken long.
                why = Reason(code="idle", message=f"It had no request for {limit:g} s.", remedy=_WAKES)
                await self._starts.put_to_sleep(server, why)
        for pool in await self._budget.pools() if full else ():
            await self._make_room(pool, [server for seconds, server in idle if seconds >= LEAST_IDLE_SECONDS])

    def _may_sleep(self, server: Server, full: list[Pool]) -> bool:
        """A GPU's model may take minutes to load, so only `sleep_after` gives it up. Knative puts its own to sleep."""
        hardware = self._settings.profiles.get(server.hardware)
        if hardware is None or server.state != "awake" or not server.runs:
            return False
        in_the_way = any(pool.name == MEMORY and pool.claim_of(server.owner) for pool in full)
        return in_the_way or bool(hardware.sleep_after and hardware.min_replicas)

    async def _idle_seconds(self, server: Server) -> float:
        service = await self._starts.running(server)
        if service and service.endpoint and not await is_kept_awake(self._bus, server.key or ""):
            url = f"{self._runtime.reachable(service.endpoint)}/healthz"
            with suppress(aiohttp.ClientError, TimeoutError, ValueError, LookupError):
                async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(5), raise_for_status=True) as got:
                    used_at = time.monotonic() - (await got.json())["idle_seconds"]
                self._used_at[server.name] = max(used_at, self._used_at.get(server.name, used_at))
                return time.monotonic() - self._used_at[server.name]
        self._used_at[server.name] = time.monotonic()
        return 0

    async def _make_room(self, pool: Pool, longest_idle_first: list[Server]) -> None:
        """For the first in the queue, and only if that is enough for it."""
        budget = self._budget.budgets.get(pool.name, 0)
        if (first := next((claim for claim in pool.queue if claim.gpus <= budget), None)) is None:
            return
        lacking = pool.held + first.gpus - budget
        chosen = []
        for server in longest_idle_first:
            if lacking > 0 and (claim := pool.claim_of(server.owner)) and claim.granted:
                chosen.append(server)
                lacking -= claim.gpus
        for server in chosen if lacking <= 0 else ():
            if await self._idle_seconds(server) >= LEAST_IDLE_SECONDS:
                await self._starts.put_to_sleep(server, _MADE_ROOM)
