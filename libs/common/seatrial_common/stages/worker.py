"""Runs a stage for each `StageReady` event, and stores its outcome."""

import asyncio

from seatrial_common.contract.base import now
from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import Outcome, Reason, Repeated
from seatrial_common.contract.flow import Flow
from seatrial_common.contract.remedies import with_usable_remedy
from seatrial_common.contract.status import Status
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.attempts import AttemptCounter
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.stored import Stored
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter, Subscription
from seatrial_common.queries.flow import flow_at
from seatrial_common.records.attempts import Wait
from seatrial_common.records.readiness import StageReady, consumer_name
from seatrial_common.settings import ServiceSettings
from seatrial_common.stages.attempt import WATCH_SECONDS, Attempt, Ending, Skip
from seatrial_common.stages.outcomes import count_outcome, outcome_of
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Failed, Stage
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.metrics import STAGE_OUTCOMES, STAGE_RETRIES, STAGE_WAITING


def subscription_of(stage: Stage, flow: Flow, bus: Bus, settings: ServiceSettings) -> Subscription:
    """Return the subscription that does a stage's work. `flow` is the one that stored the stage's declaration."""
    STAGE_RETRIES.labels(stage.name)
    STAGE_WAITING.labels(stage.name, "outage")
    for outcome, fault in (("completed", ""), ("skipped", ""), ("failed", "submission"), ("failed", "platform")):
        STAGE_OUTCOMES.labels(stage.name, outcome, fault)  # A series that starts at 1 shows no increase.
    worker = _Worker(stage, flow, bus, settings)
    return Subscription(
        consumer_name(stage.name),
        StageReady.at(stage=stage.name),
        worker.handle,
        stage.slots,
        give_up=worker.give_up,
        is_finished=worker.has_outcome,
        after_seq=flow.by_name[stage.name].since,  # Earlier events were meant for a removed stage of the same name.
    )


class _Worker:
    """Handles one stage's `StageReady` events, from any pause and admission to the attempt and its outcome."""

    def __init__(self, stage: Stage, flow: Flow, bus: Bus, settings: ServiceSettings) -> None:
        self._stage = stage
        self._bus = bus
        self._settings = settings
        self._declared = flow.by_name[stage.name]
        self._wanted_while = flow.wanted_while(stage.name)

    async def handle(self, delivery: Delivery) -> RetryAfter | None:
        ready = delivery.read(StageReady)
        run = await self._run_of(ready)
        attempts = AttemptCounter(self._bus, consumer_name(run.stage), delivery)
        attempt = Attempt(self._stage, run, attempts, self._settings, self._wanted_while)
        skip, pause = await asyncio.gather(attempt.reason_to_stop(), self._bus.get(Pause, stage=run.stage))
        wait = ((await attempts.read()).idle if delivery.repeated else None) or Wait(cause="queue", since=ready.time)
        if pause and pause.paused and not skip:
            _trace_wait(wait, run, delivery)
            with run.traced("paused", delivery.headers):
                skip = await self._wait_until_resumed(pause, run, attempt)
            wait = Wait(cause="queue")
        if self._stage.admit and not skip and (retry := await self._stage.admit(run)):
            if wait.cause != (cause := run.waiting_for or "admission"):
                _trace_wait(wait, run, delivery)
                await attempts.begin_idle(cause)
            return retry
        if not skip:
            _trace_wait(wait, run, delivery)
        with run.traced(str(run.stage), delivery.headers):
            ending = skip or await attempt.make(delivery.repeated)
            if isinstance(ending, RetryAfter):
                await attempts.begin_idle(run.waiting_for or "retry")
                return ending
            outcome = await self._store_outcome(run, ending)
            if self._stage.cleanup:
                await self._stage.cleanup(run, outcome)
        return None

    async def has_outcome(self, delivery: Delivery) -> bool:
        ready = delivery.read(StageReady)
        return await self._bus.exists(Repeated if ready.take else Outcome, **vars(ready))

    async def give_up(self, delivery: Delivery, reason: Reason) -> None:
        """Fail the stage because its event is being set aside, reading nothing else that could fail again.

        A stage that is retried until it completes stays open, so that a replay of the event can still do its work.
        """
        if self._stage.retry_until_done:
            return
        ready = delivery.read(StageReady)
        can_rerun = self._declared.repeatable and not self._declared.gate
        again = f"run `seatrial rerun {ready.submission_id} {ready.stage}`" if can_rerun else "redeploy"
        remedy = f"{reason.remedy} Once the cause is mended, {again}."
        reason = reason.model_copy(update={"stage": ready.stage, "remedy": remedy})
        fields = ready.model_dump(exclude={"time"}) | {"outcome": "failed", "seconds": 0, "reason": reason}
        await self._bus.append_once((Repeated if ready.take else Outcome).model_validate(fields))

    async def _run_of(self, ready: StageReady) -> Run:
        run = await Run.of(self._bus, self._settings, ready, self._stage.name)
        run.take = ready.take or None
        run.timeout = self._stage.timeout
        run.flow = await flow_at(self._bus, ready.flow_seq)
        if self._stage.uses_model:
            run.endpoint, run.token = await run.locate(getattr(self._settings, "predictor_host", None))
        return run

    async def _wait_until_resumed(self, pause: Pause, run: Run, attempt: Attempt) -> Skip | None:
        """Wait out an operator's pause. The run keeps its slot, which keeps the queue behind it in order."""
        async with run.waiting("paused", f"Paused by an operator{f': {pause.why}' if pause.why else ''}"):
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                latest = await self._bus.get(Pause, stage=run.stage)
                if (skip := await attempt.reason_to_stop()) or not (latest and latest.paused):
                    return skip

    async def _store_outcome(self, run: Run, ending: Ending) -> Outcome:
        """Store how the stage ended, unless another worker has done so first. Return the outcome that counts."""
        if isinstance(ending, Stored):
            return ending.event
        if isinstance(ending, SeatrialError | Failed):
            error = ending.error if isinstance(ending, Failed) else ending
            stays_live = run.stage not in run.flow.gates or (await run.status()).status is Status.DEPLOYED
            reason = with_usable_remedy(error.reason(run.stage), run.submission, stays_live, self._declared.repeatable)
            proposed = outcome_of(run, reason, failed=True, found=ending.result if isinstance(ending, Failed) else None)
        else:
            proposed = outcome_of(run, ending)
        if (outcome := (await self._bus.append_once(proposed)).event) == proposed:
            count_outcome(outcome)
        return outcome


def _trace_wait(wait: Wait, run: Run, delivery: Delivery) -> None:
    """Record a span for a wait that ends now. No span was open for it, since it may have begun in another process."""
    name = f"{run.stage} waits: {wait.cause}"
    tracing.record(name, wait.since, now(), delivery.headers, submission_id=run.id, run=run.number, waiting=wait.cause)
