"""The server controller. It reconciles each server every few seconds, and at once when a stage or a request asks."""

import asyncio
from collections import defaultdict
from contextlib import suppress

import structlog

from seatrial_common.contract.base import now
from seatrial_common.contract.events import StatusChanged, Wake
from seatrial_common.contract.status import LIVE
from seatrial_common.errors import as_seatrial_error
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter
from seatrial_common.queries.servers import all_servers, server_of, update_server
from seatrial_common.records.servers import Server
from seatrial_common.stages.run import Run
from seatrial_common.storage.store import Store
from seatrial_deployer.actions import Actions
from seatrial_deployer.observer import Observer
from seatrial_deployer.plan import plan
from seatrial_deployer.settings import DeployerSettings
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime

log = structlog.get_logger()

_LEASE_TAKEN = RetryAfter(0.25)


class Controller:
    """Observes, plans and applies the actions for one server at a time, under that server's lease."""

    def __init__(self, bus: Bus, runtime: Runtime, budget: Budget, store: Store, settings: DeployerSettings) -> None:
        self._bus = bus
        self._settings = settings
        self._observer = Observer(bus, runtime, budget, settings)
        self._actions = Actions(bus, runtime, budget, store, settings)
        self._spec_changed = defaultdict[str, asyncio.Event](asyncio.Event)

    async def reconcile(self, name: str, deploying: Run | None = None) -> RetryAfter | None:
        """Take a server one step towards its spec. Return when to reconcile it again, or None if it no longer exists.

        A `deploy` stage passes its run. If the server is new, its start then reports its progress and its errors there.
        """
        lease = Lease(self._bus, lease_key(name))
        if not await lease.try_acquire():
            return _LEASE_TAKEN
        async with lease.held():
            if (server := await self._bus.get(Server, name=name)) is None:
                return None
            observed = await self._observer.observe(server, deploying is not None)
            actions = plan(server.spec, observed, now())
            for action in actions:
                if retry := await self._actions.apply(action, server, deploying):
                    return retry
        return RetryAfter(0 if actions else self._settings.reconcile_interval)

    async def request_wake(self, server: Server) -> None:
        """Ask in a server's spec for it to be awake, and reconcile it at once."""
        await update_server(self._bus, server.name, lambda last: last.with_spec(awake=True))
        self._spec_changed[server.name].set()

    async def handle_wake(self, delivery: Delivery) -> None:
        """Record a wake request in the spec. The message is then done with, however long the server waits for room."""
        wake = delivery.read(Wake)
        status = await self._bus.get(StatusChanged, submission_id=wake.submission_id)
        is_live = status and status.run == wake.run and status.status in LIVE
        if is_live and (server := await server_of(self._bus, wake.submission_id, wake.run)) and not server.spec.awake:
            await self.request_wake(server)

    async def run(self) -> None:
        """Keep one task for each server. Every replica does so, and the server's lease makes them alternate."""
        workers: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                workers = {name: worker for name, worker in workers.items() if not worker.done()}
                for server in await all_servers(self._bus):
                    if server.name not in workers:
                        workers[server.name] = tasks.create_task(self._reconcile_until_deleted(server.name))
                await asyncio.sleep(self._settings.reconcile_interval)

    async def _reconcile_until_deleted(self, name: str) -> None:
        spec_changed = self._spec_changed[name]
        while True:
            spec_changed.clear()
            try:
                retry = await self.reconcile(name)
            except Exception as error:  # The runtime, S3 or NATS is away, which says nothing of the predictor.
                log.warning("A server cannot be reconciled", server=name, error=as_seatrial_error(error).message)
                retry = RetryAfter(self._settings.retry_delay_max)
            if retry is None:
                del self._spec_changed[name]
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(retry.seconds):  # `wait_for` can lose a cancellation on Python 3.11.
                    await spec_changed.wait()


def lease_key(name: str) -> str:
    return f"server.{name}"
