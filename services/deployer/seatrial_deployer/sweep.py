"""Removes workloads that nobody owns any more, and only on the stream's word that this is so."""

import asyncio
from enum import Enum, auto

import structlog
from prometheus_client import Gauge

from seatrial_common.contract.events import StageName, StatusChanged
from seatrial_common.contract.submission import Submission
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.outcomes import has_ended
from seatrial_common.records.workloads import Owner
from seatrial_common.stages.waking import Attachment
from seatrial_common.telemetry import tracing
from seatrial_deployer.servers import Servers
from seatrial_deployer.tokens import sweep_tokens
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime

log = structlog.get_logger()

HALTED = Gauge("seatrial_sweep_halted", "1 while the sweep refuses to remove anything.")

_ALWAYS_PLAUSIBLE = 3
_PLAUSIBLE_SHARE = 0.5


class Ownership(Enum):
    OWNED = auto()
    ORPHANED = auto()
    UNKNOWN = auto()
    """The stream never heard of its run. Since nothing there expires, the stream is new or restored."""


def reason_to_halt(standings: list[Ownership]) -> str | None:
    """Why a sweep must remove nothing."""
    if unknown := standings.count(Ownership.UNKNOWN):
        return f"the stream knows nothing of {unknown} workloads, so it is new or restored"
    orphaned = standings.count(Ownership.ORPHANED)
    if orphaned > max(_ALWAYS_PLAUSIBLE, _PLAUSIBLE_SHARE * len(standings)):
        return f"it would remove {orphaned} of {len(standings)} workloads"
    return None


class Sweeper:
    def __init__(self, bus: Bus, runtime: Runtime, budget: Budget, interval: float) -> None:
        self._bus = bus
        self._runtime = runtime
        self._budget = budget
        self._interval = interval

    async def run(self) -> None:
        while True:
            await self.sweep()
            await sweep_tokens(self._bus, self._runtime)
            await asyncio.sleep(self._interval)

    async def sweep(self) -> None:
        found = [(each, await self._standing(each.owner)) for each in await self._runtime.list_workloads()]
        why = reason_to_halt([standing for _, standing in found])
        HALTED.set(why is not None)
        if why:
            doubtful = [each.name for each, standing in found if standing is not Ownership.OWNED]
            log.error(f"The sweep is halted: {why}", workloads=doubtful)
            return
        for workload, standing in found:
            if standing is Ownership.ORPHANED:
                with tracing.span("sweep", {}, submission_id=(named := workload.owner.submission_id)):
                    log.warning("Removing an orphan", submission_id=named, name=workload.name)
                    await self._runtime.delete(workload)
        # A worker that was frozen past its stage's end may have claimed GPUs after the clean-up.
        running = {workload.owner for workload, _ in found}
        for claim in [claim for pool in await self._budget.pools() for claim in pool.claims]:
            if claim.owner not in running and await self._standing(claim.owner) is not Ownership.OWNED:
                await self._budget.release(claim.owner)

    async def _standing(self, owner: Owner) -> Ownership:
        submission = await self._bus.get(Submission, submission_id=owner.submission_id)
        status = await self._bus.get(StatusChanged, submission_id=owner.submission_id)
        if submission is None or status is None or submission.uid != owner.uid or status.run < owner.run:
            return Ownership.UNKNOWN
        if owner.stage is StageName.DEPLOY and (attachment := await self._bus.get(Attachment, **vars(owner))):
            group = await self._bus.get(Servers, key=attachment.key)
            if group and (server := group.owned_by(owner)):
                return Ownership.OWNED if server.runs else Ownership.ORPHANED
        last_stage = StageName.TEARDOWN if owner.stage is StageName.DEPLOY else owner.stage
        ended = await has_ended(self._bus, last_stage, owner.submission_id, owner.run)
        return Ownership.ORPHANED if ended else Ownership.OWNED
