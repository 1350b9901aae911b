"""Collects the facts about a server that the plan needs. The number of reads does not depend on its runs."""

import time
from contextlib import suppress

import aiohttp

from seatrial_common.contract.base import now
from seatrial_common.contract.events import StageName
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.server_tokens import token_seed
from seatrial_common.queries.servers import all_servers
from seatrial_common.records.pools import MEMORY
from seatrial_common.records.servers import Phase, Server
from seatrial_common.records.workloads import Owner
from seatrial_deployer.plan import Observed, has_yet_to_start, next_for_token, servers_to_evict
from seatrial_deployer.settings import DeployerSettings
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, ServiceHealth


class Observer:
    def __init__(self, bus: Bus, runtime: Runtime, budget: Budget, settings: DeployerSettings) -> None:
        self._bus = bus
        self._runtime = runtime
        self._budget = budget
        self._settings = settings
        self._last_used: dict[Owner, float] = {}
        """When each server that may sleep last had a request. A probe reaches one replica, so the latest is kept."""

    async def observe(self, server: Server, is_deploying: bool) -> Observed:
        owner = server.spec.owner
        hardware = self._settings.profiles.get(server.spec.hardware, HardwareProfile())
        service = await self._runtime.inspect_service(server.name)
        # A start watches its own predictor. Checking a silent one here would hold the lease that the start needs.
        is_starting = has_yet_to_start(server.status, service)
        needs_check = service and server.spec.awake and server.spec.is_wanted and not is_starting
        health = await self._runtime.check_service(server.name) if needs_check else None
        pool = next((pool for pool in await self._budget.pools() if pool.claim_of(owner)), None)

        # A model may take minutes to load on a GPU, so only `sleep_after` gives one up. Knative manages its own.
        sleep_after = hardware.sleep_after if hardware.min_replicas else None
        may_sleep = sleep_after or (pool and pool.name == MEMORY)
        if may_sleep and server.status.phase is Phase.RUNNING and health is ServiceHealth.GENERATING:
            used = await self._probe_last_use(server)
            self._last_used[owner] = max(used, self._last_used.get(owner, used))
        else:
            self._last_used.pop(owner, None)
        idle = {each: time.monotonic() - used for each, used in self._last_used.items()}
        evicted = servers_to_evict(pool, self._budget.budgets.get(pool.name, 0), idle) if pool else []
        seed = await token_seed(self._bus)  # Read each time, since an operator may replace it.
        needs_token = not server.demands_token(seed)
        is_next = needs_token and server.name == next_for_token(await all_servers(self._bus), seed, now())
        return Observed(
            status=server.status,
            service=service,
            health=health,
            claim=pool.claim_of(owner) if pool else None,
            idle_seconds=idle.get(owner, 0),
            must_make_room=owner in evicted,
            needs_token=needs_token,
            is_next_for_token=is_next,
            is_deploying=is_deploying,
            sleep_after=sleep_after,
            start_deadline=hardware.deadlines[StageName.DEPLOY],
            max_starts=self._settings.max_attempts,
        )

    async def _probe_last_use(self, server: Server) -> float:
        """Return when the server was last used. One that a stage holds, or that does not say, is in use now."""
        if server.status.endpoint and not server.spec.is_in_use(now()):
            url = f"{self._runtime.reachable(server.status.endpoint)}/healthz"
            timeout = aiohttp.ClientTimeout(5)
            with suppress(aiohttp.ClientError, TimeoutError, ValueError, LookupError):
                async with aiohttp.request("GET", url, timeout=timeout, raise_for_status=True) as reply:
                    return time.monotonic() - float((await reply.json())["idle_seconds"])
        return time.monotonic()
