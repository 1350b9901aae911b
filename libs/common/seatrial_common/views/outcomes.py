"""How a stage stands once its reruns are counted."""

from seatrial_common.contract.events import Outcome, Repeated, Rerun
from seatrial_common.contract.flow import REPEATABLE
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.stored import Stored


async def has_ended(bus: Bus, stage: str, submission_id: str, run: int) -> bool:
    """It has an outcome, and no rerun is under way."""
    where = {"stage": stage, "submission_id": submission_id, "run": run}
    if stage in REPEATABLE and (asked := await bus.get(Rerun, **where)):
        return await bus.get(Repeated, take=asked.take, **where) is not None
    return await bus.get(Outcome, **where) is not None


async def rerun_takes(bus: Bus, **where: object) -> list[int]:
    """What names each rerun of a stage, oldest first."""
    return [asked.event.take async for asked in bus.history(Rerun, after=0, **where)]


async def current_outcome(bus: Bus, stage: str, submission_id: str, run: int) -> Stored[Outcome] | None:
    """The newest that has a result, or else the newest."""
    where = {"stage": stage, "submission_id": submission_id, "run": run}
    standing = await bus.last(Outcome, **where)
    if standing and stage in REPEATABLE:
        for take in await rerun_takes(bus, **where):
            each = await bus.last(Repeated, take=take, **where)
            if each and (each.event.result or not standing.event.result):
                standing = Stored[Outcome](each.event, each.seq, each.headers)
    return standing
