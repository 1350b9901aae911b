"""Publishes each live predictor's health, and replaces one that is dead or does not generate.

A completed deploy stays unacknowledged for as long as its run is live, and comes round again every few seconds.
So JetStream holds the list of what should run and shares it among replicas, and a restart has nothing to replay.
"""

import structlog
from prometheus_client import Counter

from seatrial_common.contract.base import now
from seatrial_common.contract.events import UNRECOVERABLE, Health, HealthChanged, Outcome, Reason, RunEvent, StageName
from seatrial_common.contract.remedies import with_usable_remedy
from seatrial_common.contract.results import DeployResult
from seatrial_common.contract.status import Status
from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError
from seatrial_common.messaging.bus import Bus, is_outage
from seatrial_common.messaging.retries import backoff, classify
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter
from seatrial_common.stages.run import Run
from seatrial_common.views.health import publish_health
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployer.stages import Deployments, publish_endpoint
from seatrial_runtimes.port import Runtime, Vitals
from seatrial_runtimes.specs import workload_of

log = structlog.get_logger()

REVIVALS = Counter("seatrial_predictor_revivals", "Times that a live run's service had to be started again.")

_STUCK_SECONDS = 15
"""A predictor that was only starved of CPU answers again within these, and keeps its loaded model."""
_UNAIDED = "Seatrial is bringing it back."
_GONE = PlatformError("predictor_gone", "The predictor has ended.", _UNAIDED)
_STARTING = PlatformError("predictor_starting", "The predictor is starting again.", _UNAIDED)
_STUCK = PlatformError("predictor_stuck", "The predictor does not generate.", _UNAIDED)


class Revivals(RunEvent):
    """How often a predictor has been started since it last generated."""

    SUBJECT = "seatrial.attempts.revive.{submission_id}.{run}"
    STREAM = "ATTEMPTS"

    uid: str
    count: int


class Reconciler:
    def __init__(self, bus: Bus, runtime: Runtime, deployments: Deployments, settings: DeployerSettings) -> None:
        self._bus = bus
        self._runtime = runtime
        self._deployments = deployments
        self._settings = settings

    async def handle(self, delivery: Delivery) -> RetryAfter | None:
        outcome = delivery.read(Outcome)
        if outcome.outcome != "completed":
            return None
        run = await Run.of(self._bus, self._settings, outcome, StageName.DEPLOY)
        health = await run.get(HealthChanged)
        if not await _is_live(run) or (health and health.reason and health.reason.code == UNRECOVERABLE):
            return None
        try:
            if (trouble := await self._examine(run, health)) and await _is_live(run):
                with run.traced("revive", delivery.headers):
                    return await self._revive(run, trouble)
        except SeatrialError as error:  # The runtime cannot be asked, which says nothing of the predictor.
            log.warning("The predictor cannot be looked at", submission_id=run.id, error=error.message)
            return RetryAfter(self._settings.retry_delay_max)
        return RetryAfter(self._settings.reconcile_interval)

    async def _examine(self, run: Run, before: HealthChanged | None) -> SeatrialError | None:
        """Publishes its health, and says why it must be replaced, if it must."""
        service = await self._runtime.inspect_service(run.name)
        if service is None:
            if not (before and before.health is Health.UNHEALTHY):  # Or it would hide why the last start failed.
                await self._publish(run, Health.UNHEALTHY, _GONE.reason())
            return _GONE
        if service.endpoint:
            await publish_endpoint(run, service.endpoint)
        vitals = await self._runtime.check_service(run.name)
        if vitals in (Vitals.GENERATING, Vitals.ASLEEP):
            health = Health.HEALTHY if vitals is Vitals.GENERATING else Health.ASLEEP
            if before and before.health is Health.UNHEALTHY:
                await self._count(run, 0)
            if not before or before.health is not health:
                await self._publish(run, health)
            return None
        stuck = vitals is Vitals.STUCK
        trouble = _STUCK if stuck else _STARTING
        since = (await self._publish(run, Health.UNHEALTHY, trouble.reason())).time
        patience = _STUCK_SECONDS if stuck else run.hardware.deadlines[StageName.DEPLOY]
        return trouble if (now() - since).total_seconds() >= patience else None

    async def _revive(self, run: Run, trouble: SeatrialError) -> RetryAfter | None:
        known = await run.get(Revivals)
        count = known.count if known and known.uid == run.submission.uid else 0
        if count >= self._settings.max_attempts:
            return await self._give_up(run, count, trouble)
        log.warning("Starting the predictor again", why=trouble.message)
        REVIVALS.inc()
        try:
            await self._start_afresh(run, replacing=trouble is not _GONE)
        except Exception as cause:
            error = classify(cause, self._settings)
            log.warning("The predictor cannot be restored yet", error=error.message)
            await self._publish(run, Health.UNHEALTHY, error.reason().model_copy(update={"remedy": _UNAIDED}))
            if isinstance(error, OutageError) or is_outage(cause):
                return RetryAfter(self._settings.retry_delay_max)
            await self._count(run, count := count + 1)
            if count >= self._settings.max_attempts:
                return await self._give_up(run, count, error)
            await self._remove(run)
            return RetryAfter(backoff(count, self._settings))
        await self._count(run, count + 1)
        return RetryAfter(0)

    async def _start_afresh(self, run: Run, replacing: bool) -> None:
        try:
            async with run.timed():
                if replacing:
                    await self._remove(run)
                    await self._publish(run, Health.UNHEALTHY, _STARTING.reason())
                await self._deployments.deploy(run, (await run.result(DeployResult)).image)
        finally:
            await self._deployments.after_deploy(run)

    async def _give_up(self, run: Run, count: int, error: SeatrialError) -> RetryAfter | None:
        message = f"The predictor was started {count} times, and did not come back. {error.message}"
        remedy = "See its log, then redeploy." if error.remedy == _UNAIDED else error.remedy
        reason = with_usable_remedy(
            FinalError(UNRECOVERABLE, message, remedy).reason(), run.submission, stays_live=False
        )
        log.error(message)
        await self._publish(run, Health.UNHEALTHY, reason)
        return None

    async def _remove(self, run: Run) -> None:
        """The run keeps its claim on GPUs."""
        await self._runtime.delete(workload_of(run.submission, run.number, StageName.DEPLOY))

    async def _publish(self, run: Run, health: Health, reason: Reason | None = None) -> HealthChanged:
        return await publish_health(self._bus, run.id, run.number, health, reason)

    async def _count(self, run: Run, count: int) -> None:
        record = Revivals(submission_id=run.id, run=run.number, uid=run.submission.uid, count=count)
        await self._bus.update(Revivals, lambda last: None if last == record else record, **vars(record))


async def _is_live(run: Run) -> bool:
    status = await run.status()
    return status.run == run.number and status.status in (Status.PENDING, Status.DEPLOYED)
