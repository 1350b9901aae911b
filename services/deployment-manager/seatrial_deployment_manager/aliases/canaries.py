"""One replica at a time judges the canaries, and advances or ends them. All that it knows is in the streams."""

import asyncio

import structlog

from seatrial_common.contract.aliases import Alias, Canary
from seatrial_common.contract.base import now
from seatrial_common.contract.canaries import CanaryProgress
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.feedback import Rating
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.queries.aliases import all_aliases
from seatrial_common.records.canaries import CanaryTraffic, Traffic
from seatrial_deployment_manager.aliases import moves
from seatrial_deployment_manager.aliases.evidence import Evidence, Thumbs, judge
from seatrial_deployment_manager.aliases.turn import alias_turn

log = structlog.get_logger()

_SECONDS = 1


async def steer_canaries(bus: Bus) -> None:
    async with Lease(bus, "canaries").when_free():
        while True:
            await _look(bus)
            await asyncio.sleep(_SECONDS)


async def thumbs_of(bus: Bus, submission_id: str) -> Thumbs:
    rating = await bus.get(Rating, submission_id=submission_id)
    return (rating.thumbs_up, rating.thumbs_down) if rating else (0, 0)


async def _look(bus: Bus) -> None:
    """Records are read before the aliases, so one of a trial that is not among them is of one that has ended."""
    traffic = {it.event.subject: it.event async for it in bus.history(CanaryTraffic)}.values()
    progress = [it.event async for it in bus.history(CanaryProgress)]
    trials = {alias.canary.trial: (alias, alias.canary) for alias in await all_aliases(bus) if alias.canary}
    for trial, (alias, canary) in trials.items():
        evidence = await _evidence(bus, alias, canary, [each for each in traffic if each.trial == trial])
        await _steer(bus, alias, canary, evidence)
    records: list[CanaryTraffic | CanaryProgress] = [*traffic, *progress]
    for record in records:
        if record.trial not in trials:
            await bus.forget(record)


async def _evidence(bus: Bus, alias: Alias, canary: Canary, records: list[CanaryTraffic]) -> Evidence:
    steps = dict[int, tuple[Traffic, Traffic]]()
    for step, (old, new) in (each for record in records for each in record.steps.items()):
        sums = steps.get(step, (Traffic(), Traffic()))
        steps[step] = sums[0] + old, sums[1] + new

    async def thumbs_since(named: str) -> Thumbs:
        (up, down), (up_before, down_before) = await thumbs_of(bus, named), canary.thumbs_before[named]
        return max(0, up - up_before), max(0, down - down_before)

    return Evidence(steps, (await thumbs_since(alias.serving[0]), await thumbs_since(canary.submission_id)))


async def _steer(bus: Bus, alias: Alias, canary: Canary, evidence: Evidence) -> None:
    named = canary.submission_id
    verdict, message = judge(canary, evidence, (now() - canary.step_began).total_seconds())
    figures = {"incumbent": evidence.figures(0), "candidate": evidence.figures(1)}
    progress = CanaryProgress(trial=canary.trial, step=canary.step, verdict=verdict, message=message, **figures)
    await bus.update(CanaryProgress, lambda last: None if _is_alike(last, progress) else progress, trial=canary.trial)

    status = await bus.get(StatusChanged, submission_id=named)
    if status and status.status is not Status.DEPLOYED:
        after = moves.rolled_back(alias, "canary_left", f"{named} is {status.status}.")
    elif verdict == "holding" or not canary.steps:
        return
    elif verdict == "worse":
        after = moves.rolled_back(alias, "canary_worse", message)
    elif canary.step + 1 == len(canary.steps):
        after = moves.pointed_at(alias, named, "canary_passed", f"{message} It gets all of the traffic.")
    else:
        canary = canary.model_copy(update={"step": canary.step + 1, "step_began": now()})
        after = moves.with_canary(alias, canary, "step_passed", f"{message} It gets {canary.percent}% of the traffic.")
    async with alias_turn(bus):
        stored = await bus.update(Alias, lambda last: after if last == alias else None, name=alias.name)
    if stored and stored.event == after:
        log.info(f"The alias {alias.name} has moved", submission_id=named, why=after.reason.message)


def _is_alike(last: CanaryProgress | None, progress: CanaryProgress) -> bool:
    return last is not None and last.model_copy(update={"time": progress.time}) == progress
