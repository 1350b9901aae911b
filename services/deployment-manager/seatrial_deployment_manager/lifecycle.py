"""Moves a submission through the status table, and releases its runs."""

import asyncio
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
    StageName,
    StatusChanged,
)
from seatrial_common.contract.flow import GATES
from seatrial_common.contract.results import ScoreResult
from seatrial_common.contract.status import Release, Status, Trigger, decide
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.broker import Delivery, RetryAfter
from seatrial_common.messaging.bus import Bus
from seatrial_common.telemetry import tracing
from seatrial_deployment_manager.settings import ManagerSettings

log = structlog.get_logger()

_ON_COMPLETION: dict[str, Trigger] = {
    StageName.STRESS_CHECK: Trigger.CHECK_PASSED,
    StageName.TEARDOWN: Trigger.TORN_DOWN,
}


def trigger_of(outcome: Outcome) -> Trigger | None:
    if outcome.outcome == "completed":
        return _ON_COMPLETION.get(outcome.stage)
    return Trigger.STAGE_FAILED if outcome.outcome == "failed" and outcome.stage in GATES else None


class Lifecycle:
    def __init__(self, bus: Bus, settings: ManagerSettings) -> None:
        self._bus = bus
        self._floor = settings.score_floor or 0
        self._required = self._floor if settings.require_score else None
        self._delays = {Release.NOW: timedelta(0), Release.AFTER_GRACE: timedelta(seconds=settings.grace_period)}

    async def on_outcome(self, delivery: Delivery) -> None:
        outcome = delivery.read(Outcome)
        trigger = trigger_of(outcome)
        reason = outcome.reason
        if too_low := self._under_the_floor(outcome):
            trigger = Trigger.DEACTIVATE
            reason = too_low
        if trigger:
            with tracing.span("update status", delivery.headers, submission_id=outcome.submission_id, run=outcome.run):
                await self.apply(outcome.submission_id, outcome.run, trigger, delivery.seq, reason)

    async def give_up_on_outcome(self, delivery: Delivery, reason: Reason) -> None:
        """A run whose gate's outcome cannot be acted on would stay pending for ever."""
        stage, submission_id, run = delivery.subject.split(".")[2:]
        if stage in GATES:
            reason = reason.model_copy(update={"remedy": f"{reason.remedy} Once the cause is mended, redeploy."})
            await self.apply(submission_id, int(run), Trigger.STAGE_FAILED, delivery.seq, reason)

    async def on_health(self, delivery: Delivery) -> None:
        """Takes a run out of service once its predictor cannot be brought back."""
        health = delivery.read(HealthChanged)
        if health.reason and health.reason.code == UNRECOVERABLE:
            with tracing.span("update status", delivery.headers, submission_id=health.submission_id, run=health.run):
                for trigger in (Trigger.STAGE_FAILED, Trigger.DEACTIVATE):  # The first moves only a pending run.
                    await self.apply(health.submission_id, health.run, trigger, delivery.seq, health.reason)

    def _under_the_floor(self, outcome: Outcome) -> Reason | None:
        if outcome.stage != StageName.SCORE or not outcome.result or not self._floor:
            return None
        result = ScoreResult.model_validate(outcome.result)
        if result.family_friendly_score >= self._floor:
            return None
        score = f"{result.family_friendly_score:.3f} ± {result.family_friendly_standard_error:.3f}"
        message = (
            f"Its family-friendly score is {score} over {result.samples} samples, and the floor is {self._floor:g}."
        )
        remedy = f"Read its worst replies in {result.report_uri}, and submit a safer model."
        return SubmissionError("score_below_floor", message, remedy).reason(outcome.stage)

    async def on_status(self, delivery: Delivery) -> RetryAfter | None:
        """A release follows from a stored status, so no crash loses one. JetStream is the grace period's timer."""
        status = delivery.read(StatusChanged)
        redeployed = status.status in (Status.PENDING, Status.DEPLOYED) and status.previous not in (
            None,
            Status.PENDING,
        )
        if redeployed:
            await self._release(status.submission_id, status.run - 1)
        elif status.release_at is not None:
            if (left := (status.release_at - now()).total_seconds()) > 0:
                return RetryAfter(left)
            await self._release(status.submission_id, status.run)
        return None

    async def apply(self, submission_id: str, run: int, trigger: Trigger, cause: int, reason: Reason | None) -> None:
        """Idempotent: no trigger does anything in the status that it leads to, or in a later run."""
        moved, seen = await asyncio.gather(
            self._bus.get(EndpointMoved, submission_id=submission_id, run=run),
            self._bus.last(StatusChanged, submission_id=submission_id),
        )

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
                    "required_score": self._required if trigger is Trigger.CHECK_PASSED else None,
                    "trace_id": tracing.trace_id() if step.next_run else last.trace_id,
                    "time": time,
                    "cause_seq": cause,
                    "release_at": time + self._delays[step.release] if step.release else None,
                }
            )

        stored = await self._bus.update_from(seen, advance)
        if stored and stored.event.cause_seq == cause:
            log.info(f"Status is {stored.event.status}", submission_id=submission_id, run=stored.event.run)
        if trigger is Trigger.TEARDOWN:  # During a grace period it changes no status, and still releases.
            await self._release(submission_id, run)

    async def _release(self, submission_id: str, run: int) -> None:
        released = await self._bus.last(Released, submission_id=submission_id, run=run)
        if released is None:
            # The teardown belongs in the released run's trace, even when the next run is what released it.
            history = [each async for each in self._bus.history(StatusChanged, submission_id=submission_id)]
            parent = next((each.headers for each in reversed(history) if each.event.run == run), {})
            kind = history[0].event.kind if history else "model"
            with tracing.span("release", parent, submission_id=submission_id, run=run):
                released = await self._bus.append_once(Released(submission_id=submission_id, run=run, kind=kind))
        if released.event.kind == "blend":
            with tracing.span("update status", released.headers, submission_id=submission_id, run=run):
                await self.apply(submission_id, run, Trigger.TORN_DOWN, released.seq, None)
