"""Starts a run's predictor while its artifact is being written, so that scheduling, the image and the imports overlap.

It loads nothing until `deploy` has made it a server and handed it its config. Until then it holds only spare room, and
gives that up for whoever waits. The event stays unacknowledged meanwhile, so another deployer can take over.
"""

from dataclasses import replace

import structlog

from seatrial_common.contract.base import now
from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import Outcome, StageName
from seatrial_common.contract.placement import in_bytes
from seatrial_common.contract.results import ArtifactExpected
from seatrial_common.contract.status import Status
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter
from seatrial_common.queries.flow import pinned_flow
from seatrial_common.stages.run import Run
from seatrial_common.storage.store import Store
from seatrial_deployer.attachments import tenant_of
from seatrial_deployer.servers import Server, handover_of, servers_of
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployer.starts import lease_of
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, Workload
from seatrial_runtimes.specs import service_spec, workload_of

log = structlog.get_logger()

_NEXT_LOOK = RetryAfter(1)


class HeadStarts:
    def __init__(self, bus: Bus, runtime: Runtime, budget: Budget, store: Store, settings: DeployerSettings) -> None:
        self._bus = bus
        self._runtime = runtime
        self._budget = budget
        self._store = store
        self._settings = settings

    async def handle(self, delivery: Delivery) -> RetryAfter | None:
        expected = delivery.read(ArtifactExpected)
        run = await Run.of(self._bus, self._settings, expected, StageName.DEPLOY)
        own = workload_of(run.submission, run.number, StageName.DEPLOY)
        try:
            if delivery.repeated and await self._may_stay(run, own, expected):
                return _NEXT_LOOK
            if await _is_a_server(run, own):
                return None
            if not await (lease := Lease(self._bus, lease_of(own.owner))).try_acquire():
                return _NEXT_LOOK
            async with lease.held():
                if not delivery.repeated:
                    with run.traced("head start", delivery.headers):
                        if await self._start(run, own, expected):
                            return _NEXT_LOOK
                if not await _is_a_server(run, own):
                    await self._budget.remove(self._runtime, own)
        except SeatrialError as error:
            log.warning("A head start cannot be ended yet", submission_id=run.id, error=error.message)
            return RetryAfter(self._settings.retry_delay_max)
        return None

    async def _start(self, run: Run, own: Workload, expected: ArtifactExpected) -> bool:
        """Not where a gate or a pause may keep the run for days, nor for a predictor that has no keys to S3."""
        flow = await pinned_flow(self._bus, await run.status())
        pause = await self._bus.get(Pause, stage=StageName.DEPLOY)
        held_back = StageName.DEPLOY in flow.blocked or (pause and pause.paused)
        if held_back or await run.get(Outcome, stage=StageName.QUANTIZE) or not await self._is_wanted(run, expected):
            return False
        spec = service_spec(run.submission, own, run.hardware, expected.estimate)
        has_the_disk = run.hardware.disk is None or in_bytes(run.hardware.disk) >= spec.download_bytes
        if run.hardware.download != "s3" or not has_the_disk or not await self._budget.take_spare(run, spec):
            return False
        config = spec.config.model_copy(update={"handover": handover_of(run, self._store)})
        try:
            await self._runtime.start_service(replace(spec, config=config))
        except SeatrialError as error:  # If it lasts, `deploy` meets it too, and reports it.
            log.info("The predictor gets no head start", error=error.message)
            return False
        return True

    async def _may_stay(self, run: Run, own: Workload, expected: ArtifactExpected) -> bool:
        if await _server_of(run) or not await self._is_wanted(run, expected):
            return False
        in_the_way = any(pool.queue and pool.claim_of(own.owner) for pool in await self._budget.pools())
        return not in_the_way and await self._runtime.inspect_service(own.name) is not None

    async def _is_wanted(self, run: Run, expected: ArtifactExpected) -> bool:
        """Kubernetes gives a pod the deadline of `deploy` to get ready in, of which half is kept for loading."""
        status = await run.status()
        hardware = self._settings.profiles.get(run.submission.hardware)
        patience = hardware.deadlines[StageName.DEPLOY] / 2 if hardware else 0
        is_pending = status.run == run.number and status.status is Status.PENDING
        return is_pending and (now() - expected.time).total_seconds() < patience


async def _server_of(run: Run) -> Server | None:
    group = await servers_of(run)
    return group.serving(tenant_of(run)) if group else None


async def _is_a_server(run: Run, own: Workload) -> bool:
    """It may have outlived the run by now. Or the run has joined another's, whose twin was quicker."""
    group = await servers_of(run)
    return bool(group and group.owned_by(own.owner))
