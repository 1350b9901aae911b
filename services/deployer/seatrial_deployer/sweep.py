"""Removes orphaned workloads and claims, but only where the stream shows that their owner has ended."""

import asyncio
from enum import Enum, auto

import structlog
from prometheus_client import Gauge

from seatrial_common.contract.events import StageName, StatusChanged
from seatrial_common.contract.submission import Submission
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.outcomes import has_ended
from seatrial_common.queries.servers import all_servers
from seatrial_common.records.indexes import IndexEntry
from seatrial_common.records.workloads import Owner
from seatrial_common.telemetry import tracing
from seatrial_deployer.hub_tokens import sweep_tokens
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime

log = structlog.get_logger()

HALTED = Gauge("seatrial_sweep_halted", "1 while the sweep refuses to remove anything.")

INTERVAL_SECONDS = 60
_PLAUSIBLE_ORPHANS = 3
_PLAUSIBLE_SHARE = 0.5


class Ownership(Enum):
    OWNED = auto()
    ORPHANED = auto()
    UNKNOWN = auto()
    """The stream never heard of its run. Since nothing there expires, the stream is new or restored."""


def reason_to_halt(ownerships: list[Ownership]) -> str | None:
    """Say why a sweep must remove nothing, if what it has found is implausible."""
    if unknown := ownerships.count(Ownership.UNKNOWN):
        return f"the stream knows nothing of {unknown} workloads, so it is new or restored"
    orphaned = ownerships.count(Ownership.ORPHANED)
    if orphaned > max(_PLAUSIBLE_ORPHANS, _PLAUSIBLE_SHARE * len(ownerships)):
        return f"it would remove {orphaned} of {len(ownerships)} workloads"
    return None


class Sweeper:
    def __init__(self, bus: Bus, runtime: Runtime, budget: Budget) -> None:
        self._bus = bus
        self._runtime = runtime
        self._budget = budget

    async def run(self) -> None:
        while True:
            await self.sweep()
            await sweep_tokens(self._bus, self._runtime)
            await asyncio.sleep(INTERVAL_SECONDS)

    async def sweep(self) -> None:
        # A server's record is written before its workload and its claim exist, so the records are read last.
        workloads = await self._runtime.list_workloads()
        claims = [claim for pool in await self._budget.pools() for claim in pool.claims]
        servers = {server.spec.owner for server in await all_servers(self._bus)}
        found = [(each, await self._ownership(each.owner, servers)) for each in workloads]
        why = reason_to_halt([ownership for _, ownership in found])
        HALTED.set(why is not None)
        if why:
            doubtful = [each.name for each, ownership in found if ownership is not Ownership.OWNED]
            log.error(f"The sweep is halted: {why}", workloads=doubtful)
            return
        for workload, ownership in found:
            if ownership is Ownership.ORPHANED:
                submission_id = workload.owner.submission_id
                with tracing.span("sweep", {}, submission_id=submission_id or ""):
                    log.warning("Removing an orphan", submission_id=submission_id, name=workload.name)
                    await self._runtime.delete(workload)
        # A worker that was frozen past its stage's end may have claimed GPUs after the clean-up.
        running = {workload.owner for workload in workloads}
        for claim in claims:
            if claim.owner not in running and await self._ownership(claim.owner, servers) is not Ownership.OWNED:
                await self._budget.release(claim.owner)

    async def _ownership(self, owner: Owner, servers: set[Owner]) -> Ownership:
        """Find whether a workload is still owned.

        A server that has a record is left to the controller. Any other workload lasts as long as its stage.
        """
        if owner in servers:
            return Ownership.OWNED
        if owner.submission_id is None:
            has_existed = await self._bus.exists(IndexEntry, index="server", key=owner.uid)
            return Ownership.ORPHANED if has_existed else Ownership.UNKNOWN
        submission = await self._bus.get(Submission, submission_id=owner.submission_id)
        status = await self._bus.get(StatusChanged, submission_id=owner.submission_id)
        if submission is None or status is None or submission.uid != owner.uid or status.run < owner.run:
            return Ownership.UNKNOWN
        last_stage = StageName.TEARDOWN if owner.stage is StageName.DEPLOY else owner.stage
        ended = await has_ended(self._bus, last_stage, owner.submission_id, owner.run)
        return Ownership.ORPHANED if ended else Ownership.OWNED
