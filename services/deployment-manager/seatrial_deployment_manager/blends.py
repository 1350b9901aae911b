"""Publishes each blend's health, which is that of its members."""

import asyncio

from seatrial_common.contract.blends import Blend
from seatrial_common.contract.events import Health, Reason, StatusChanged
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.health import has_required_score, health_of, publish_health
from seatrial_common.queries.roster import Roster

_SECONDS = 2
_NO_MEMBER = Reason(
    code="no_member",
    message="None of its members is in service.",
    remedy="Redeploy a member, or submit another blend.",
)


async def keep_blend_health(bus: Bus, roster: Roster) -> None:
    while True:
        for status in [each for each in roster.deployed if each.kind == "blend"]:
            served = await _has_a_member(bus, status.submission_id)
            health, reason = (Health.HEALTHY, None) if served else (Health.UNHEALTHY, _NO_MEMBER)
            if (before := await health_of(bus, status)) and before.health is not health:
                await publish_health(bus, status.submission_id, status.run, health, reason)
        await asyncio.sleep(_SECONDS)


async def _has_a_member(bus: Bus, blend_id: str) -> bool:
    """It reads the stream and not the roster, or a replica that lags could undo what another has published."""
    blend = await bus.get(Blend, submission_id=blend_id)
    for member in blend.members if blend else ():
        status = await bus.get(StatusChanged, submission_id=member.submission_id)
        if status and status.status is Status.DEPLOYED and await has_required_score(bus, status):
            health = await health_of(bus, status)
            if not health or health.health is not Health.UNHEALTHY:
                return True
    return False
