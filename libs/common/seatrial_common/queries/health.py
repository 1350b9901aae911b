"""Reads and publishes a live run's health, and says whether the run may have traffic."""

from seatrial_common.contract.events import Health, HealthChanged, Reason, StageName, StatusChanged, Wake
from seatrial_common.contract.results import ScoreResult
from seatrial_common.contract.status import LIVE
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.outcomes import current_outcome


async def health_of(bus: Bus, status: StatusChanged) -> HealthChanged | None:
    """Return a run's health, or None if the run is not live or has not been checked yet."""
    if status.status not in LIVE:
        return None
    health = await bus.get(HealthChanged, submission_id=status.submission_id, run=status.run)
    if health is None and status.kind == "blend":  # It begins with members that are deployed.
        return HealthChanged(
            submission_id=status.submission_id, run=status.run, health=Health.HEALTHY, time=status.time
        )
    return health


def health_fields(health: HealthChanged | None) -> dict[str, object]:
    """Return the fields in which the API and the command line show a run's health."""
    reason = health.reason.model_dump(mode="json") if health and health.reason else None
    return {"health": health.health if health else None, "health_reason": reason}


async def publish_health(
    bus: Bus, submission_id: str, run: int, health: Health, reason: Reason | None = None
) -> HealthChanged:
    """Publish a run's health if it or its reason's code has changed, and return the current event."""
    wanted = HealthChanged(submission_id=submission_id, run=run, health=health, reason=reason)

    def comparable(event: HealthChanged) -> tuple[Health, str | None]:
        return event.health, event.reason.code if event.reason else None

    stored = await bus.update(
        HealthChanged, lambda last: None if last and comparable(last) == comparable(wanted) else wanted, **vars(wanted)
    )
    return stored.event if stored else wanted


async def ask_to_wake(bus: Bus, asleep: HealthChanged) -> None:
    wake = Wake(submission_id=asleep.submission_id, run=asleep.run)
    await bus.send(wake.subject, wake.model_dump(mode="json"))


async def has_required_score(bus: Bus, status: StatusChanged) -> bool:
    """Return whether a run has met the score that it needs before it gets traffic, if it needs one."""
    if status.required_score is None:
        return True
    scored = await current_outcome(bus, StageName.SCORE, status.submission_id, status.run)
    if not (scored and scored.event.result):
        return False
    return ScoreResult.model_validate(scored.event.result).meets(status.required_score, status.allowed_unmeasured)
