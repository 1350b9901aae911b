"""Publishes the health of blends and hosted models. They have no server, so the deployer does not."""

import asyncio

from seatrial_common.contract.events import Health, Reason, StatusChanged
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.health import has_required_score, health_of, publish_health
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.queries.providers import price_of
from seatrial_common.queries.visibility import usable_members

_POLL_SECONDS = 2
_NO_MEMBER = Reason(
    code="no_member",
    message="None of its members is in service.",
    remedy="Redeploy a member, or submit another blend.",
)
_REMOVED = Reason(
    code="provider_removed",
    message="The operator no longer offers its provider or its model.",
    remedy="List it in the policy's providers again, or deactivate the submission.",
)


async def keep_health(bus: Bus, live: LiveSubmissions) -> None:
    while True:
        for status in live.deployed:
            if status.kind == "blend":
                await _check_blend(bus, status)
            elif status.provider:
                await _check_hosted(bus, status)
        await asyncio.sleep(_POLL_SECONDS)


async def _check_hosted(bus: Bus, status: StatusChanged) -> None:
    """Publish that a hosted model is unhealthy while the policy does not offer it."""
    if await price_of(bus, status.submission_id) is None:
        await publish_health(bus, status.submission_id, status.run, Health.UNHEALTHY, _REMOVED)
    elif (before := await health_of(bus, status)) and before.reason == _REMOVED:
        await publish_health(bus, status.submission_id, status.run, Health.HEALTHY)


async def _check_blend(bus: Bus, status: StatusChanged) -> None:
    """Publish that a blend is unhealthy while none of its members is in service."""
    served = await _has_member_in_service(bus, status.submission_id)
    health, reason = (Health.HEALTHY, None) if served else (Health.UNHEALTHY, _NO_MEMBER)
    if (before := await health_of(bus, status)) and before.health is not health:
        await publish_health(bus, status.submission_id, status.run, health, reason)


async def _has_member_in_service(bus: Bus, blend_id: str) -> bool:
    """Return whether any member is deployed, may have traffic, and is not unhealthy.

    This reads the stream and not a cache, or a replica that lags could undo what another has published.
    """
    for member in await usable_members(bus, blend_id):
        status = await bus.get(StatusChanged, submission_id=member.submission_id)
        if status and status.status is Status.DEPLOYED and await has_required_score(bus, status):
            health = await health_of(bus, status)
            if not health or health.health is not Health.UNHEALTHY:
                return True
    return False
