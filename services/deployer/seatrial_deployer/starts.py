"""Starts, stops and wakes servers, and tells their runs. One replica at a time does so for a server, by a lease."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from seatrial_common.contract.events import EndpointMoved, Health, HealthChanged, Reason
from seatrial_common.errors import PlatformError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease, any_held
from seatrial_common.queries.health import publish_health
from seatrial_common.records.workloads import Owner
from seatrial_common.stages.integrity import reporting_damage
from seatrial_common.stages.run import Run
from seatrial_common.storage.store import Store
from seatrial_deployer.servers import Server, Servers, Tenant, as_it_stands, change_servers
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, Service
from seatrial_runtimes.progress import observed

log = structlog.get_logger()

_NOTICE_SECONDS = 0.5
"""In which the gateways hear that a server sleeps, and so stop sending to it."""


class Starts:
    def __init__(self, bus: Bus, runtime: Runtime, budget: Budget, store: Store) -> None:
        self._bus = bus
        self._runtime = runtime
        self._budget = budget
        self._store = store

    @asynccontextmanager
    async def turn(self, server: Server) -> AsyncIterator[Server | None]:
        """Yields the server as it now stands, or None if it is another's turn or the server has gone."""
        lease = Lease(self._bus, lease_of(server.owner))
        if not await lease.try_acquire():
            yield None
            return
        async with lease.held():
            yield await as_it_stands(self._bus, server)

    async def is_taken(self, server: Server) -> bool:
        return await any_held(self._bus, lease_of(server.owner))

    async def running(self, server: Server) -> Service | None:
        service = await self._runtime.inspect_service(server.name) if server.state == "awake" else None
        return service if service and service.endpoint else None

    async def rouse(self, server: Server) -> Server:
        """From now on it is wanted, and may claim its GPUs."""
        return await self._move(server, "asleep", state="waking")

    async def give_up_waking(self, server: Server) -> None:
        """It then counts as a server that has ended, and is revived like one."""
        await self._move(server, "waking", state="awake", why_asleep=None)

    async def start(self, run: Run, server: Server) -> Service:
        """In the caller's turn, and for any of its runs."""
        server = await self.rouse(server)
        spec = server.spec(run.hardware)
        try:
            await self._budget.hold(run, spec)
            async with reporting_damage(self._bus, spec.config.artifact):
                await run.progress("Starting the predictor")
                with observed(run) as on_step:
                    service = await self._runtime.ensure_service(spec, on_step)
        finally:
            if await as_it_stands(self._bus, server) is None:  # It may have started just after its removal.
                await self._stop(server)
        if service.endpoint is None:
            raise PlatformError("predictor_gone", "The predictor has ended.", "Redeploy.")
        if server.key and service.image and not server.image:  # So that it wakes as what was checked.
            await change_servers(self._bus, server.key, lambda group: group.changed(server, image=service.image))
        if server.state == "waking":
            server = await self._move(server, "waking", state="awake", why_asleep=None)
            first = sorted(server.runs, key=lambda tenant: tenant.submission_id != run.id)
            await self.announce(server, first[:1], service.endpoint)
            await self.announce(server, first[1:], service.endpoint)
        return service

    async def put_to_sleep(self, seen: Server, why: Reason) -> None:
        """Unless a run has come or gone since it was seen to be idle."""

        def decide(group: Servers) -> Servers:
            return group.changed(seen, state="asleep", why_asleep=why) if group.owned_by(seen.owner) == seen else group

        async with self.turn(seen) as server:
            if server != seen or seen.key is None:
                return
            server = (await change_servers(self._bus, seen.key, decide)).owned_by(seen.owner)
            if server is None or server.state != "asleep":
                return
            log.info("A server goes to sleep", name=server.name, why=why.message)
            await self.announce(server, server.runs)
            await asyncio.sleep(_NOTICE_SECONDS)
            await self._stop(server)

    async def finish_sleep(self, seen: Server) -> None:
        """Whoever put it to sleep may have died before it had stopped."""
        async with self.turn(seen) as server:
            if server and server.state == "asleep":
                await self._stop(server)

    async def announce(self, server: Server, tenants: list[Tenant], root: str | None = None) -> None:
        """Tells those that have an endpoint already that the server answers at `root`, or else that it sleeps."""

        async def tell(tenant: Tenant) -> None:
            if await self._bus.get(EndpointMoved, **vars(tenant)) is None:
                return
            if root:
                await announce_endpoint(self._bus, tenant, server.endpoint_of(tenant, root))
            health = await self._bus.get(HealthChanged, **vars(tenant))
            if not (health and health.health is Health.UNHEALTHY):  # The reconciler has the last word on those.
                standing = (Health.HEALTHY, None) if root else (Health.ASLEEP, server.why_asleep)
                await publish_health(self._bus, tenant.submission_id, tenant.run, *standing)

        await asyncio.gather(*map(tell, tenants))

    async def _stop(self, server: Server) -> None:
        await self._budget.remove(self._runtime, server.workload)

    async def _move(self, server: Server, before: str, **changes: object) -> Server:
        def decide(group: Servers) -> Servers:
            found = group.owned_by(server.owner)
            return group.changed(server, **changes) if found and found.state == before else group

        if server.key is None or server.state != before:
            return server
        return (await change_servers(self._bus, server.key, decide)).owned_by(server.owner) or server


async def announce_endpoint(bus: Bus, tenant: Tenant, endpoint: str) -> None:
    """Publishes the endpoint if it has moved."""
    moved = EndpointMoved(submission_id=tenant.submission_id, run=tenant.run, endpoint=endpoint)
    await bus.update(EndpointMoved, lambda last: None if last and last.endpoint == endpoint else moved, **vars(moved))


def lease_of(server: Owner) -> str:
    return f"server.{server.uid}.{server.run}"
