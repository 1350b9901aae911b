"""Reads a stage's outcome for one run, taking its reruns into account."""

from seatrial_common.contract.events import Outcome, Repeated, Rerun, StageName
from seatrial_common.contract.flow import Flow
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.stored import Stored
from seatrial_common.records.scores import Labels, report_key


async def has_ended(bus: Bus, stage: str, submission_id: str, run: int) -> bool:
    """Return whether a stage has an outcome, and no rerun of it is under way."""
    where = {"stage": stage, "submission_id": submission_id, "run": run}
    if rerun := await bus.get(Rerun, **where):
        return await bus.get(Repeated, take=rerun.take, **where) is not None
    return await bus.get(Outcome, **where) is not None


async def last_rerun(bus: Bus, stage: str, submission_id: str, run: int) -> Stored[Repeated] | None:
    """Return the outcome of a stage's newest rerun, or None if there is none or it is under way."""
    where = {"stage": stage, "submission_id": submission_id, "run": run}
    rerun = await bus.get(Rerun, **where)
    return await bus.last(Repeated, take=rerun.take, **where) if rerun else None


async def rerun_takes(bus: Bus, **where: object) -> list[int]:
    """Return the number that identifies each rerun of a stage, oldest first."""
    return [rerun.event.take async for rerun in bus.history(Rerun, after=0, **where)]


async def current_outcome(
    bus: Bus, stage: str, submission_id: str, run: int, flow: Flow | None = None
) -> Stored[Outcome] | None:
    """Return the stage's newest outcome that has a result, or else its newest outcome.

    If `flow` is given, a gate's refusal counts as a result. A score is corrected by any labels that it has.
    """
    where = {"stage": stage, "submission_id": submission_id, "run": run}
    declared = flow.by_name.get(stage) if flow else None
    current = await bus.last(Outcome, **where)
    for take in await rerun_takes(bus, **where) if declared is None or declared.repeatable else ():
        if each := await bus.last(Repeated, take=take, **where):
            refused = flow and stage in flow.gates and is_refusal(each.event)
            if each.event.result is not None or refused or not (current and current.event.result is not None):
                current = Stored[Outcome](each.event, each.seq, each.headers)
    return current and Stored(await with_labels(bus, current.event), current.seq, current.headers)


async def with_labels(bus: Bus, outcome: Outcome) -> Outcome:
    """Return a score's outcome with the corrected figure that people's labels give. Any other is returned as it is."""
    if outcome.stage != StageName.SCORE or not (outcome.result and (uri := outcome.result.get("report_uri"))):
        return outcome
    labels = await bus.get(Labels, submission_id=outcome.submission_id, report=report_key(str(uri)))
    if not (labels and labels.corrected):
        return outcome
    return outcome.model_copy(
        update={"result": {**outcome.result, "corrected": labels.corrected.model_dump(mode="json")}}
    )


def is_refusal(outcome: Outcome) -> bool:
    """Return whether a stage failed by the submission's fault."""
    return outcome.outcome == "failed" and outcome.reason is not None and outcome.reason.fault == "submission"
