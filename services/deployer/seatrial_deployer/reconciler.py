"""Publishes each live run's health, wakes its server when asked, and replaces one that is dead or does not generate.

A completed deploy stays unacknowledged for as long as its run is live, and comes round again every few seconds.
So JetStream holds the list of what should run and shares it among replicas, and a restart has nothing to replay.
"""

import asyncio

import structlog
from prometheus_client import Counter

from seatrial_common.contract.base import now
from seatrial_common.contract.events import (
    UNRECOVERABLE,
    EndpointMoved,
    Health,
    HealthChanged,
    Outcome,
    Reason,
    Released,
    RunEvent,
    StageName,
    Wake,
)
from seatrial_common.contract.remedies import with_usable_remedy
from seatrial_common.contract.status import LIVE
from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError
from seatrial_common.messaging.bus import Bus, is_outage
from seatrial_common.messaging.retries import backoff, classify
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter
from seatrial_common.queries.health import publish_health
from seatrial_common.stages import turns
from seatrial_common.stages.run import Run
from seatrial_deployer.attachments import tenant_of
from seatrial_deployer.servers import Server, as_it_stands
from seatrial_deployer.settings import DeployerSettings
from seatrial_deployer.stages import Deployments
from seatrial_deployer.starts import announce_endpoint
from seatrial_runtimes.port import Runtime, Service, Vitals

log = structlog.get_logger()

REVIVALS = Counter("seatrial_predictor_revivals", "Times that a live run's service had to be started again.")

_STUCK_SECONDS = 15
"""A predictor that was only starved of CPU answers again within these, and keeps its loaded model."""
_UNAIDED = "Seatrial is bringing it back."
_GONE = PlatformError("predictor_gone", "The predictor has ended.", _UNAIDED)
_STARTING = PlatformError("predictor_starting", "The predictor is starting again.", _UNAIDED)
_STUCK = PlatformError("predictor_stuck", "The predictor does not generate.", _UNAIDED)

_Look = tuple[Service | None, Vitals | None]


class Revivals(RunEvent):
    """How often a server has been started since it last generated. It stands under the run that started it."""

    SUBJECT = "seatrial.attempts.revive.{submission_id}.{run}"
    STREAM = "ATTEMPTS"

    uid: str
    count: int


class Reconciler:
    def __init__(self, bus: Bus, runtime: Runtime, deployments: Deployments, settings: DeployerSettings) -> None:
        self._bus = bus
        self._runtime = runtime
        self._budget = deployments.budget
        self._attachments = deployments.attachments
        self._starts = deployments.starts
        self._settings = settings
        self._looks: dict[str, asyncio.Task[_Look]] = {}
        """The runs of one server share a look at it."""

    async def handle(self, delivery: Delivery) -> RetryAfter | None:
        outcome = delivery.read(Outcome)
        if outcome.outcome != "completed":
            return None
        run = await Run.of(self._bus, self._settings, outcome, StageName.DEPLOY)
        health = await run.get(HealthChanged)
        if not await _is_live(run) or (health and health.reason and health.reason.code == UNRECOVERABLE):
            return None
        try:
            server = await self._attachments.server_of(run)
            if server.state != "awake":
                await self._publish(run, Health.ASLEEP, server.why_asleep)
                if server.state == "waking":  # For a run that has ended since, if no one else is at it.
                    await self._wake(run, server, delivery)
            elif (trouble := await self._examine(run, server, health)) and await _is_live(run):
                with run.traced("revive", delivery.headers):
                    return await self._revive(run, server, trouble)
        except SeatrialError as error:  # The runtime cannot be asked, which says nothing of the predictor.
            log.warning("The predictor cannot be looked at", submission_id=run.id, error=error.message)
            return RetryAfter(self._settings.retry_delay_max)
        return RetryAfter(self._settings.reconcile_interval)

    async def handle_wake(self, delivery: Delivery) -> RetryAfter | None:
        asked = delivery.read(Wake)
        if await self._bus.get(EndpointMoved, submission_id=asked.submission_id, run=asked.run) is None:
            return None
        run = await Run.of(self._bus, self._settings, asked, StageName.DEPLOY)
        if not await _is_live(run):
            return None
        try:
            server = await self._starts.rouse(await self._attachments.server_of(run))
            if server.state == "waking":
                return await self._wake(run, server, delivery)
            if service := await self._starts.running(server):  # Word of its sleep came late.
                await self._starts.announce(server, [tenant_of(run)], service.endpoint)
        except SeatrialError as error:
            log.warning("The predictor cannot be woken", submission_id=run.id, error=error.message)
            return RetryAfter(self._settings.retry_delay_max)
        return None

    async def _wake(self, run: Run, seen: Server, delivery: Delivery) -> RetryAfter | None:
        """A request waits for this, so it takes no turn with the long stages."""
        if await self._starts.is_taken(seen) or await self._budget.admit(run, seen.spec(run.hardware)):
            return RetryAfter(0.25)
        async with self._starts.turn(seen) as server:
            if server is None or server.state != "waking":
                return RetryAfter(0.25)
            with run.traced("wake", delivery.headers):
                try:
                    async with run.timed():
                        await self._starts.start(run, server)
                except SeatrialError as error:
                    log.warning("The predictor did not wake", error=error.message)
                    await self._starts.give_up_waking(server)
                    await self._publish(run, Health.UNHEALTHY, error.reason().model_copy(update={"remedy": _UNAIDED}))
        return None

    async def _examine(self, run: Run, server: Server, before: HealthChanged | None) -> SeatrialError | None:
        """Publishes its health, and says why it must be replaced, if it must."""
        service, vitals = await self._shared_look(server)
        steady = before and before.health is Health.HEALTHY and vitals is Vitals.GENERATING
        moved = await run.get(EndpointMoved)
        if (
            steady
            and service
            and moved
            and moved.endpoint == server.endpoint_of(tenant_of(run), service.endpoint or "")
        ):
            return None
        service, vitals = await self._look(server)  # Nothing is published on the word of an earlier look.
        if await self._has_changed(server):
            return None
        if service is None:
            if not (before and before.health is Health.UNHEALTHY):  # Or it would hide why the last start failed.
                await self._publish(run, Health.UNHEALTHY, _GONE.reason())
            return _GONE
        if service.endpoint:
            await announce_endpoint(self._bus, tenant_of(run), server.endpoint_of(tenant_of(run), service.endpoint))
        if vitals in (Vitals.GENERATING, Vitals.ASLEEP):
            if not before or before.health is Health.UNHEALTHY:
                await self._count(server, 0)
            await self._publish(run, Health.HEALTHY if vitals is Vitals.GENERATING else Health.ASLEEP)
            return None
        stuck = vitals is Vitals.STUCK
        trouble = _STUCK if stuck else _STARTING
        since = (await self._publish(run, Health.UNHEALTHY, trouble.reason())).time
        patience = _STUCK_SECONDS if stuck else run.hardware.deadlines[StageName.DEPLOY]
        return trouble if (now() - since).total_seconds() >= patience else None

    async def _has_changed(self, seen: Server) -> bool:
        server = await as_it_stands(self._bus, seen)
        return server is None or server.state != seen.state

    async def _look(self, server: Server) -> _Look:
        service = await self._runtime.inspect_service(server.name)
        return (service, await self._runtime.check_service(server.name)) if service else (None, None)

    async def _shared_look(self, server: Server) -> _Look:
        if (look := self._looks.get(server.name)) is None:
            look = self._looks[server.name] = asyncio.create_task(self._look(server))
            later = asyncio.get_running_loop().call_later
            look.add_done_callback(lambda _: later(self._settings.reconcile_interval / 2, self._looks.pop, server.name))
        return await asyncio.shield(look)

    async def _revive(self, run: Run, seen: Server, trouble: SeatrialError) -> RetryAfter | None:
        async with self._starts.turn(seen) as server:
            if server is None or server.state != "awake" or await self._is_mended(server, trouble):
                return RetryAfter(self._settings.reconcile_interval)
            known = await self._bus.get(Revivals, submission_id=server.owner.submission_id, run=server.owner.run)
            count = known.count if known and known.uid == server.owner.uid else 0
            if count >= self._settings.max_attempts:
                return await self._give_up(run, count, trouble)
            log.warning("Starting the predictor again", why=trouble.message)
            REVIVALS.inc()
            try:
                await self._start_afresh(run, server, replacing=trouble is not _GONE)
            except Exception as cause:
                return await self._after_failure(run, server, cause, count + 1)
            await self._count(server, count + 1)
        return RetryAfter(0)

    async def _is_mended(self, server: Server, trouble: SeatrialError) -> bool:
        """Another of its runs may have had its turn first."""
        if len(server.runs) == 1:
            return False
        service, vitals = await self._look(server)
        return service is not None if trouble is _GONE else vitals in (Vitals.GENERATING, Vitals.ASLEEP)

    async def _start_afresh(self, run: Run, server: Server, replacing: bool) -> None:
        """The server keeps its claim on GPUs."""
        try:
            async with run.timed():
                if replacing:
                    await self._runtime.delete(server.workload)
                    await self._publish(run, Health.UNHEALTHY, _STARTING.reason())
                await self._budget.hold(run, server.spec(run.hardware))
                async with turns.shared_turn(run):
                    await self._starts.start(run, server)
        finally:
            if await run.get(Released):
                await self._attachments.release(run)

    async def _after_failure(self, run: Run, server: Server, cause: Exception, count: int) -> RetryAfter | None:
        error = classify(cause, self._settings)
        log.warning("The predictor cannot be restored yet", error=error.message)
        await self._publish(run, Health.UNHEALTHY, error.reason().model_copy(update={"remedy": _UNAIDED}))
        if isinstance(error, OutageError) or is_outage(cause):
            return RetryAfter(self._settings.retry_delay_max)
        await self._count(server, count)
        if count >= self._settings.max_attempts:
            return await self._give_up(run, count, error)
        await self._runtime.delete(server.workload)
        return RetryAfter(backoff(count, self._settings))

    async def _give_up(self, run: Run, count: int, error: SeatrialError) -> RetryAfter | None:
        message = f"The predictor was started {count} times, and did not come back. {error.message}"
        remedy = "See its log, then redeploy." if error.remedy == _UNAIDED else error.remedy
        reason = with_usable_remedy(
            FinalError(UNRECOVERABLE, message, remedy).reason(), run.submission, stays_live=False
        )
        log.error(message)
        await self._publish(run, Health.UNHEALTHY, reason)
        return None

    async def _publish(self, run: Run, health: Health, reason: Reason | None = None) -> HealthChanged:
        return await publish_health(self._bus, run.id, run.number, health, reason)

    async def _count(self, server: Server, count: int) -> None:
        record = Revivals(
            submission_id=server.owner.submission_id, run=server.owner.run, uid=server.owner.uid, count=count
        )
        await self._bus.update(
            Revivals, lambda last: None if (last.count if last else 0) == count else record, **vars(record)
        )


async def _is_live(run: Run) -> bool:
    status = await run.status()
    return status.run == run.number and status.status in LIVE
