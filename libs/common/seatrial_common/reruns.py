"""How a stage stands once its reruns are counted."""

from seatrial_common.bus import Bus, Stored
from seatrial_common.contract.events import Outcome, Repeated, Rerun
from seatrial_common.contract.flow import REPEATABLE


async def has_ended(bus: Bus, stage: str, submission_id: str, run: int) -> bool:
    """It has an outcome, and no rerun is under way."""
    where = {"stage": stage, "submission_id": submission_id, "run": run}
    if stage in REPEATABLE and (asked := await bus.get(Rerun, **where)):
        return await bus.get(Repeated, take=asked.take, **where) is not None
    return await bus.get(Outcome, **where) is not None


async def standing_outcome(bus: Bus, stage: str, submission_id: str, run: int) -> Stored[Outcome] | None:
    """The newest that has a result, or else the newest."""
    where = {"stage": stage, "submission_id": submission_id, "run": run}
    standing = await bus.last(Outcome, **where)
    if standing and stage in REPEATABLE:
        async for each in bus.history(Repeated, after=0, **where):
            if each.event.result or not standing.event.result:
                standing = Stored[Outcome](each.event, each.seq, each.headers)
    return standing
