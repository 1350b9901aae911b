"""Judges each canary once a second, and advances it or rolls it back. It keeps no state outside the streams."""

import asyncio

import structlog

from seatrial_common.contract.aliases import Alias, Canary
from seatrial_common.contract.base import now
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.feedback import Rating
from seatrial_common.contract.status import Status
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.queries.aliases import all_aliases
from seatrial_common.records.canaries import CanaryProgress, CanaryTraffic, Traffic
from seatrial_deployment_manager.aliases import moves
from seatrial_deployment_manager.aliases.backtest_gate import require_backtest
from seatrial_deployment_manager.aliases.evidence import CANDIDATE, INCUMBENT, Evidence, ThumbCounts, judge
from seatrial_deployment_manager.aliases.fallbacks import with_checked_fallbacks
from seatrial_deployment_manager.aliases.lease import store_if_unchanged
from seatrial_deployment_manager.aliases.readiness import require_promotable
from seatrial_deployment_manager.aliases.suite_checks import WorseModelError
from seatrial_deployment_manager.settings import ManagerSettings

log = structlog.get_logger()

_POLL_SECONDS = 1


async def run_canaries(bus: Bus, settings: ManagerSettings) -> None:
    """Reconcile every canary for ever, on one replica at a time."""
    async with Lease(bus, "canaries").when_free():
        while True:
            await _reconcile_all(bus, settings)
            await asyncio.sleep(_POLL_SECONDS)


async def thumb_counts(bus: Bus, submission_id: str) -> ThumbCounts:
    rating = await bus.get(Rating, submission_id=submission_id)
    return (rating.thumbs_up, rating.thumbs_down) if rating else (0, 0)


async def _reconcile_all(bus: Bus, settings: ManagerSettings) -> None:
    """Reconcile each running canary, and delete the records of those that have ended.

    The records are read before the aliases, so that a canary which has just begun is not taken for one that has ended.
    """
    traffic = {it.event.subject: it.event async for it in bus.history(CanaryTraffic)}.values()
    progress = [it.event async for it in bus.history(CanaryProgress)]
    trials = {alias.canary.trial: (alias, alias.canary) for alias in await all_aliases(bus) if alias.canary}
    for trial, (alias, canary) in trials.items():
        evidence = await _gather_evidence(bus, alias, canary, [each for each in traffic if each.trial == trial])
        await _reconcile(bus, settings, alias, canary, evidence)
    records: list[CanaryTraffic | CanaryProgress] = [*traffic, *progress]
    for record in records:
        if record.trial not in trials:
            await bus.forget(record)


async def _gather_evidence(bus: Bus, alias: Alias, canary: Canary, records: list[CanaryTraffic]) -> Evidence:
    """Add up the traffic that each gateway has counted, and the thumbs since the canary began."""
    steps = dict[int, tuple[Traffic, Traffic]]()
    for step, (old, new) in (each for record in records for each in record.steps.items()):
        sums = steps.get(step, (Traffic(), Traffic()))
        steps[step] = sums[0] + old, sums[1] + new

    async def thumbs_since_start(submission_id: str) -> ThumbCounts:
        up, down = await thumb_counts(bus, submission_id)
        up_before, down_before = canary.thumbs_before[submission_id]
        return max(0, up - up_before), max(0, down - down_before)  # A count falls when an older thumb is changed.

    return Evidence(steps, (await thumbs_since_start(alias.serving[0]), await thumbs_since_start(canary.submission_id)))


async def _reconcile(bus: Bus, settings: ManagerSettings, alias: Alias, canary: Canary, evidence: Evidence) -> None:
    """Publish one canary's progress, and move its alias if a step has passed or the candidate is worse."""
    candidate = canary.submission_id
    verdict, message = judge(canary, evidence, (now() - canary.step_began).total_seconds())
    if verdict == "passed" and canary.steps:  # Gates, baselines and results may have changed since it began.
        try:
            await require_promotable(bus, settings, candidate, alias.submission_id, canary.forced)
            if not canary.forced:
                await require_backtest(bus, alias, candidate)
        except WorseModelError as refusal:
            verdict, message = "worse", refusal.message
        except SubmissionError as refusal:
            verdict, message = "holding", f"{refusal.message} {refusal.remedy}"
    sides = {"incumbent": evidence.totals(INCUMBENT), "candidate": evidence.totals(CANDIDATE)}
    progress = CanaryProgress(trial=canary.trial, step=canary.step, verdict=verdict, message=message, **sides)
    await bus.update(CanaryProgress, lambda last: None if _is_same(last, progress) else progress, trial=canary.trial)

    status = await bus.get(StatusChanged, submission_id=candidate)
    if status and status.status is not Status.DEPLOYED:
        after = moves.roll_back(alias, "canary_left", f"{candidate} is {status.status}.")
    elif verdict == "holding" or not canary.steps:
        return
    elif verdict == "worse":
        after = moves.roll_back(alias, "canary_worse", message)
    elif canary.step + 1 == len(canary.steps):
        after = moves.point_at(alias, candidate, "canary_passed", f"{message} It gets all of the traffic.")
    else:
        canary = canary.model_copy(update={"step": canary.step + 1, "step_began": now()})
        after = moves.set_canary(alias, canary, "step_passed", f"{message} It gets {canary.percent}% of the traffic.")
    after = await with_checked_fallbacks(bus, settings, after)
    if await store_if_unchanged(bus, alias, after):
        log.info(f"The alias {alias.name} has moved", submission_id=candidate, why=after.reason.message)


def _is_same(last: CanaryProgress | None, progress: CanaryProgress) -> bool:
    """Return whether two progress records differ only in their time."""
    return last is not None and last.model_copy(update={"time": progress.time}) == progress
