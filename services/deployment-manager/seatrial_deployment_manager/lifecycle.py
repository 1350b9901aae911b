"""Moves a submission through the status table, and releases its runs."""

from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import timedelta

import structlog

from seatrial_common.contract.base import now
from seatrial_common.contract.events import (
    UNRECOVERABLE,
    EndpointMoved,
    HealthChanged,
    Outcome,
    Reason,
    Released,
    Repeated,
    RunEvent,
    StageName,
    StatusChanged,
)
from seatrial_common.contract.status import LIVE, Release, Status, Trigger, decide
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter
from seatrial_common.queries.flow import current_flow, flow_to_pin, pinned_flow
from seatrial_common.queries.outcomes import is_refusal
from seatrial_common.queries.policy import with_policy
from seatrial_common.queries.runs import RunState
from seatrial_common.records.scores import Labels
from seatrial_common.stages.announcements import announce_ready_stages
from seatrial_common.stages.readiness import has_passed_its_gates
from seatrial_common.telemetry import tracing
from seatrial_deployment_manager.score_floor import score_floor_violation, violation_by_labels
from seatrial_deployment_manager.settings import ManagerSettings

log = structlog.get_logger()


class Lifecycle:
    def __init__(self, bus: Bus, settings: ManagerSettings) -> None:
        self._bus = bus
        self._settings = settings
        self._delays = {Release.NOW: timedelta(0), Release.AFTER_GRACE: timedelta(seconds=settings.grace_period)}

    async def on_outcome(self, delivery: Delivery) -> None:
        """Announce the stages that an outcome makes ready, and change the run's status if the outcome calls for it."""
        outcome = delivery.read(Outcome)
        state = await announce_ready_stages(self._bus, outcome.submission_id, outcome.run)
        trigger = _trigger_of(outcome, state) if state else None
        reason = outcome.reason if trigger is Trigger.STAGE_FAILED else None
        if violation := await score_floor_violation(self._bus, outcome, self._settings):
            trigger = Trigger.DEACTIVATE
            reason = violation
        if trigger:
            with _status_span(delivery, outcome):
                await self.apply(outcome.submission_id, outcome.run, trigger, delivery.seq, reason)

    async def on_repeated(self, delivery: Delivery) -> None:
        """Deactivate a model if a rerun of a gate refuses it, or if its new score is too low."""
        outcome = delivery.read(Repeated)
        refused = is_refusal(outcome) and outcome.stage in (await current_flow(self._bus)).gates
        if reason := outcome.reason if refused else await score_floor_violation(self._bus, outcome, self._settings):
            with _status_span(delivery, outcome):
                await self.apply(outcome.submission_id, outcome.run, Trigger.DEACTIVATE, delivery.seq, reason)

    async def on_labels(self, delivery: Delivery) -> None:
        """Deactivate a model if people's labels put its score under the floor."""
        labels = delivery.read(Labels)
        status = await self._bus.get(StatusChanged, submission_id=labels.submission_id)
        if status and (reason := await violation_by_labels(self._bus, labels, status, self._settings)):
            await self.apply(status.submission_id, status.run, Trigger.DEACTIVATE, delivery.seq, reason)

    async def give_up_on_outcome(self, delivery: Delivery, reason: Reason) -> None:
        """Fail the run if the outcome that is being set aside is a gate's, or the run would stay pending for ever."""
        stage, submission_id, run = delivery.subject.split(".")[2:]
        status = await self._bus.get(StatusChanged, submission_id=submission_id)
        if status and stage in (await pinned_flow(self._bus, status)).gates:
            reason = reason.model_copy(update={"remedy": f"{reason.remedy} Once the cause is mended, redeploy."})
            await self.apply(submission_id, int(run), Trigger.STAGE_FAILED, delivery.seq, reason)

    async def on_health(self, delivery: Delivery) -> None:
        """Take a run out of service once its predictor cannot be brought back."""
        health = delivery.read(HealthChanged)
        if health.reason and health.reason.code == UNRECOVERABLE:
            with _status_span(delivery, health):
                for trigger in (Trigger.STAGE_FAILED, Trigger.DEACTIVATE):  # The first moves only a pending run.
                    await self.apply(health.submission_id, health.run, trigger, delivery.seq, health.reason)

    async def on_status(self, delivery: Delivery) -> RetryAfter | None:
        """Announce the stages that a status makes ready, and release a run that has ended so that it is torn down.

        The release follows from a stored status, so no crash loses one. A delayed redelivery times the grace period.
        """
        status = delivery.read(StatusChanged)
        await announce_ready_stages(self._bus, status.submission_id, status.run)
        redeployed = status.status in LIVE and status.previous not in (None, Status.PENDING)
        if redeployed:
            await self._release(status.submission_id, status.run - 1)
        elif status.release_at is not None:
            if (seconds_left := (status.release_at - now()).total_seconds()) > 0:
                return RetryAfter(seconds_left)
            await self._release(status.submission_id, status.run)
        return None

    async def apply(self, submission_id: str, run: int, trigger: Trigger, cause: int, reason: Reason | None) -> None:
        """Store the status to which a trigger takes a run. `cause` is the sequence of the message behind it.

        It is safe to repeat: no trigger does anything in the status that it leads to, or in a later run.
        """
        moved = await self._bus.get(EndpointMoved, submission_id=submission_id, run=run)
        flow_seq = await flow_to_pin(self._bus) if trigger is Trigger.REDEPLOY else 0
        settings = await with_policy(self._bus, self._settings) if trigger is Trigger.CHECK_PASSED else self._settings
        is_judge = submission_id == settings.judge_submission
        needs_score = trigger is Trigger.CHECK_PASSED and not is_judge

        def advance(last: StatusChanged | None) -> StatusChanged | None:
            step = decide(last.status, trigger) if last and last.run == run else None
            if last is None or step is None or step.status is last.status:
                return None
            if last.kind == "blend":  # It has no stages, and no service to keep up.
                step = (
                    replace(step, status=Status.DEPLOYED)
                    if step.next_run
                    else replace(step, release=step.release and Release.NOW)
                )
            time = now()
            return last.model_copy(
                update={
                    "run": run + step.next_run,
                    "status": step.status,
                    "previous": last.status,
                    "reason": last.reason if trigger is Trigger.TORN_DOWN else reason,
                    "endpoint": moved.endpoint if moved and step.status is Status.DEPLOYED else None,
                    "required_score": (settings.score_floor or 0) if needs_score and settings.require_score else None,
                    "score_floor": (settings.score_floor or None) if needs_score else None,
                    "allowed_unmeasured": settings.allow_unmeasured if needs_score else [],
                    "trace_id": tracing.trace_id() if step.next_run else last.trace_id,
                    "flow_seq": flow_seq if step.next_run else last.flow_seq,
                    "time": time,
                    "cause_seq": cause,
                    "release_at": time + self._delays[step.release] if step.release else None,
                }
            )

        stored = await self._bus.update(StatusChanged, advance, submission_id=submission_id)
        if stored and stored.event.cause_seq == cause:
            log.info(f"Status is {stored.event.status}", submission_id=submission_id, run=stored.event.run)
        if trigger is Trigger.TEARDOWN:  # During a grace period it changes no status, and still releases.
            await self._release(submission_id, run)

    async def _release(self, submission_id: str, run: int) -> None:
        """Publish that a run's resources may be removed. A blend has none, so it is torn down at once."""
        released = await self._bus.last(Released, submission_id=submission_id, run=run)
        if released is None:
            # The teardown belongs in the released run's trace, even when the next run is what released it.
            history = [each async for each in self._bus.history(StatusChanged, submission_id=submission_id)]
            parent = next((each.headers for each in reversed(history) if each.event.run == run), {})
            kind = history[0].event.kind if history else "model"
            with tracing.span("release", parent, submission_id=submission_id, run=run):
                released = await self._bus.append_once(Released(submission_id=submission_id, run=run, kind=kind))
        await announce_ready_stages(self._bus, submission_id, run)
        if released.event.kind == "blend":
            with tracing.span("update status", released.headers, submission_id=submission_id, run=run):
                await self.apply(submission_id, run, Trigger.TORN_DOWN, released.seq, None)


def _trigger_of(outcome: Outcome, state: RunState) -> Trigger | None:
    """Return what an outcome means for its run's status, if anything."""
    if outcome.outcome == "failed":
        return Trigger.STAGE_FAILED if outcome.stage in state.flow.gates else None
    if outcome.stage == StageName.TEARDOWN and outcome.outcome == "completed":
        return Trigger.TORN_DOWN
    passed = outcome.stage in state.flow.last_gates and has_passed_its_gates(state.flow, state.outcomes)
    return Trigger.CHECK_PASSED if passed else None


def _status_span(delivery: Delivery, event: RunEvent) -> AbstractContextManager[object]:
    return tracing.span("update status", delivery.headers, submission_id=event.submission_id, run=event.run)
