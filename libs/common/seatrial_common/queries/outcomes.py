"""How a stage stands once its reruns are counted."""

from seatrial_common.contract.events import Outcome, Repeated, Rerun
from seatrial_common.contract.flow import Flow
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.stored import Stored


async def has_ended(bus: Bus, stage: str, submission_id: str, run: int) -> bool:
    """It has an outcome, and no rerun is under way."""
    where = {"stage": stage, "submission_id": submission_id, "run": run}
    if asked := await bus.get(Rerun, **where):
        return await bus.get(Repeated, take=asked.take, **where) is not None
    return await bus.get(Outcome, **where) is not None


async def rerun_takes(bus: Bus, **where: object) -> list[int]:
    """What names each rerun of a stage, oldest first."""
    return [asked.event.take async for asked in bus.history(Rerun, after=0, **where)]


async def current_outcome(
    bus: Bus, stage: str, submission_id: str, run: int, flow: Flow | None = None
) -> Stored[Outcome] | None:
    """The newest that has a result, or else the newest. With the flow, a gate's refusal counts as a result."""
    where = {"stage": stage, "submission_id": submission_id, "run": run}
    declared = flow.by_name.get(stage) if flow else None
    current = await bus.last(Outcome, **where)
    for take in await rerun_takes(bus, **where) if declared is None or declared.repeatable else ():
        if each := await bus.last(Repeated, take=take, **where):
            refused = flow and stage in flow.gates and is_refusal(each.event)
            if each.event.result is not None or refused or not (current and current.event.result is not None):
                current = Stored[Outcome](each.event, each.seq, each.headers)
    return current


def is_refusal(outcome: Outcome) -> bool:
    return outcome.outcome == "failed" and outcome.reason is not None and outcome.reason.fault == "submission"
