"""Decides, for each event that may start a stage, whether it is worked on now, later or never."""

import asyncio

from yarl import URL

from seatrial_common.contract.base import now
from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import EndpointMoved, Outcome, Reason, Repeated, Rerun, RunEvent, StatusChanged
from seatrial_common.contract.flow import RELEASED, Flow, Unblocked
from seatrial_common.contract.remedies import with_usable_remedy
from seatrial_common.contract.status import Status
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.slots import Slots
from seatrial_common.messaging.stored import Stored
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter, Subscription, UnreadableError
from seatrial_common.queries.flow import pinned_flow
from seatrial_common.settings import ServiceSettings
from seatrial_common.stages.attempt import WATCH_SECONDS, Attempt, Ending, Skip, reason_to_skip
from seatrial_common.stages.attempts import AttemptLog
from seatrial_common.stages.outcomes import count_outcome, outcome_of
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Failed, Stage
from seatrial_common.stages.triggers import Trigger, triggers_of
from seatrial_common.stages.waits import Wait, say_waiting
from seatrial_common.telemetry.metrics import STAGE_OUTCOMES, STAGE_RETRIES, STAGE_WAITING


def subscriptions_of(stage: Stage, flow: Flow, bus: Bus, settings: ServiceSettings) -> list[Subscription]:
    """`flow` is the one that stored the stage's declaration."""
    STAGE_RETRIES.labels(stage.name)
    STAGE_WAITING.labels(stage.name, "outage")
    for outcome, fault in (("completed", ""), ("skipped", ""), ("failed", "submission"), ("failed", "platform")):
        STAGE_OUTCOMES.labels(stage.name, outcome, fault)  # A series that starts at 1 shows no increase.
    declared = flow.by_name[stage.name]
    slots = Slots(stage.slots)
    workers = {trigger: _Worker(stage, trigger, flow, bus, settings) for trigger in triggers_of(declared)}
    return [
        Subscription(
            trigger.durable,
            trigger.subject,
            worker.handle,
            stage.slots,
            give_up=worker.give_up,
            shared_slots=slots,
            after_seq=declared.since,
        )
        for trigger, worker in workers.items()
    ]


class _Worker:
    def __init__(self, stage: Stage, trigger: Trigger, flow: Flow, bus: Bus, settings: ServiceSettings) -> None:
        self._stage = stage
        self._trigger = trigger
        self._bus = bus
        self._settings = settings
        self._declared = flow.by_name[stage.name]
        self._wanted_while = flow.wanted_while(stage.name)
        # A teardown that gave up would leave GPUs held for good.
        self._gives_up = not (self._declared.built_in and self._declared.after == RELEASED)
        self._pause_read: asyncio.Task[Pause | None] | None = None

    async def handle(self, delivery: Delivery) -> RetryAfter | None:
        event = delivery.read(self._trigger.kind)
        if not self._trigger.may_start(event):
            return None
        # Reads that go together cost little more than one. But a deferred stage is usually blocked, and needs only one.
        status = await self._status(event) if self._declared.deferred and not isinstance(event, Unblocked) else None
        if status and await self._waits(event, status):
            return None
        kind: type[Outcome] = Repeated if isinstance(event, Rerun) else Outcome
        status, run, pause, stored = await asyncio.gather(
            self._status(event),
            self._run_of(event),
            self._pause(),
            self._bus.last(kind, **vars(event) | {"stage": self._stage.name}),
        )
        if await self._waits(event, status):
            return None
        run.flow = await self._pinned_flow(event, status)
        skip = stored or reason_to_skip(run, status, self._wanted_while)
        return await self._process(run, delivery, event, skip, pause)

    async def give_up(self, delivery: Delivery, reason: Reason) -> None:
        """Ends the stage as failed, with as little of the run as it can. A teardown stays open, for a replay to end."""
        event = delivery.read(self._trigger.kind)
        name = self._stage.name
        if self._gives_up and self._trigger.may_start(event):
            repeats = self._declared.repeatable and not self._declared.gate
            again = f"run `seatrial rerun {event.submission_id} {name}`" if repeats else "redeploy"
            remedy = f"{reason.remedy} Once the cause is mended, {again}."
            ending = {"outcome": "failed", "seconds": 0, "reason": {**vars(reason), "stage": name, "remedy": remedy}}
            kind = Repeated if isinstance(event, Rerun) else Outcome
            where = event.model_dump(include={"submission_id", "run", "take"})
            await self._bus.append_once(kind.model_validate({**where, "stage": name, **ending}))

    async def _status(self, event: RunEvent) -> StatusChanged:
        if (status := await self._bus.get(StatusChanged, submission_id=event.submission_id)) is None:
            raise UnreadableError(f"{event.submission_id} has no status")
        return status

    def _pause(self) -> asyncio.Future[Pause | None]:
        """Messages that come together share one read."""
        if self._pause_read is None or self._pause_read.done():
            self._pause_read = asyncio.create_task(self._bus.get(Pause, stage=self._stage.name))
        return asyncio.shield(self._pause_read)

    async def _waits(self, event: RunEvent, status: StatusChanged) -> bool:
        """Whether the stage waits for another event than this one, which may never come."""
        flow = await self._pinned_flow(event, status)
        if not self._is_due(event, flow):
            return True
        if blocked := self._is_blocked(event, status, flow):
            await self._say_for_whom(event, flow)
        return blocked

    async def _pinned_flow(self, event: RunEvent, status: StatusChanged) -> Flow:
        if status.run != event.run:
            async for earlier in self._bus.history(StatusChanged, submission_id=event.submission_id):
                if earlier.event.run == event.run:
                    return await pinned_flow(self._bus, earlier.event)
        return await pinned_flow(self._bus, status)

    def _is_due(self, event: RunEvent, flow: Flow) -> bool:
        """A run that began before the stage was declared gets it only by a rerun."""
        if isinstance(event, Rerun):
            return True
        return flow.has(self._declared) and (not isinstance(event, Outcome) or flow.has_passed(event))

    def _is_blocked(self, event: RunEvent, status: StatusChanged, flow: Flow) -> bool:
        """Then `Unblocked` starts it, and this event never does."""
        if isinstance(event, Rerun | Unblocked):
            return False
        return self._stage.name in flow.blocked and status.run == event.run and status.status in self._wanted_while

    async def _say_for_whom(self, event: RunEvent, flow: Flow) -> None:
        if gates := flow.blocked[self._stage.name]:
            message = f"Waiting for the {' and '.join(gates)} gate{'s' * (len(gates) > 1)}"
            await say_waiting(self._bus, event, self._stage.name, "gate", message)

    async def _run_of(self, event: RunEvent) -> Run:
        run = await Run.of(self._bus, self._settings, event, self._stage.name)
        run.timeout = self._stage.timeout
        if not self._declared.built_in and (moved := await run.get(EndpointMoved)):  # Ours look it up as they need it.
            host = getattr(self._settings, "predictor_host", None)
            run.endpoint = str(URL(moved.endpoint).with_host(host)) if host else moved.endpoint
        return run

    async def _process(
        self, run: Run, delivery: Delivery, event: RunEvent, skip: Skip | None, pause: Pause | None
    ) -> RetryAfter | None:
        attempts = AttemptLog(run)
        attempt = Attempt(self._stage, run, attempts, self._settings, self._wanted_while, self._gives_up)
        wait = (await attempts.wait_on_record() if delivery.repeated else None) or Wait("queue", event.time)
        if pause and pause.paused and not skip:
            wait.end(run, delivery.headers)
            with run.traced("paused", delivery.headers):
                skip = await self._sit_out(pause, run, attempt)
            wait = Wait("queue", now())
        if self._stage.admit and not skip and (retry := await self._stage.admit(run)):
            if wait.cause != (cause := run.waiting_for or "admission"):
                wait.end(run, delivery.headers)
                await attempts.begin_wait(cause)
            return retry
        if not skip:
            wait.end(run, delivery.headers)
        with run.traced(str(run.stage), delivery.headers):
            ending = skip or await attempt.make(delivery.repeated)
            if isinstance(ending, RetryAfter):
                await attempts.begin_wait(run.waiting_for or "retry")
                return ending
            outcome = await self._conclude(run, ending)
            if self._stage.cleanup:
                await self._stage.cleanup(run, outcome)
        return None

    async def _sit_out(self, pause: Pause, run: Run, attempt: Attempt) -> Skip | None:
        """No run of a paused stage could use the slot, and by keeping it this one keeps the queue in order."""
        async with run.waiting("paused", f"Paused by an operator{f': {pause.why}' if pause.why else ''}"):
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                switch = await self._bus.get(Pause, stage=run.stage)
                if (skip := await attempt.reason_to_stop()) or not (switch and switch.paused):
                    return skip

    async def _conclude(self, run: Run, ending: Ending) -> Outcome:
        """The outcome that counts."""
        if isinstance(ending, Stored):
            return ending.event
        if isinstance(ending, SeatrialError | Failed):
            error = ending.error if isinstance(ending, Failed) else ending
            is_gate = self._declared.gate or run.stage in run.flow.gates or self._declared.deferred
            stays_live = not is_gate or (await run.status()).status is Status.DEPLOYED
            reason = with_usable_remedy(error.reason(run.stage), run.submission, stays_live, self._declared.repeatable)
            ours = outcome_of(run, reason, failed=True, found=ending.result if isinstance(ending, Failed) else None)
        else:
            ours = outcome_of(run, ending)
        if (outcome := (await self._bus.append_once(ours)).event) == ours:
            count_outcome(outcome)
        return outcome
