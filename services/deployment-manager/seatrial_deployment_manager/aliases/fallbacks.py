"""Publishes whether each alias is degraded, and which of its fallbacks may have traffic.

The gateways fall back without waiting for any of this. They only pass over the fallbacks that are barred here.
"""

import asyncio
import itertools

import structlog

from seatrial_common.contract.aliases import Alias
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.queries.aliases import all_aliases
from seatrial_common.queries.providers import providers_behind
from seatrial_common.queries.visibility import require_open_to_mover
from seatrial_deployment_manager.aliases import moves
from seatrial_deployment_manager.aliases.lease import store_if_unchanged
from seatrial_deployment_manager.aliases.readiness import require_deployed, require_gates, require_in_service
from seatrial_deployment_manager.settings import ManagerSettings

log = structlog.get_logger()

_POLL_SECONDS = 0.5
_POLLS_PER_GATE_CHECK = 10
"""Checking the gates takes tens of reads for each fallback, and they seldom change."""


async def watch_aliases(bus: Bus, settings: ManagerSettings) -> None:
    """Reconcile every alias for ever, on one replica at a time."""
    async with Lease(bus, "fallbacks").when_free():
        for poll in itertools.count():
            for alias in await all_aliases(bus):
                after = await _health_change(bus, settings, alias)
                if after is None and poll % _POLLS_PER_GATE_CHECK == 0:
                    after = await _gate_change(bus, settings, alias)
                if after and await store_if_unchanged(bus, alias, after):
                    write = log.warning if after.degraded else log.info
                    write(f"The alias {after.name} has changed", action=after.action, why=after.reason.message)
            await asyncio.sleep(_POLL_SECONDS)


async def with_checked_fallbacks(bus: Bus, settings: ManagerSettings, alias: Alias) -> Alias:
    """Return the alias with those fallbacks barred that are not deployed, or that fail today's gates.

    One that is listed by its id was compared with other models when it was listed, and is not compared again. One that
    is unhealthy is not barred, so that it can answer as soon as it is back. A hosted model must be listed by its id.
    """
    barred = {}
    for submission_id in alias.fallback_ids:
        try:
            await require_deployed(bus, submission_id)
            if submission_id not in alias.fallbacks:
                await _refuse_hosted(bus, submission_id)
                await require_open_to_mover(bus, submission_id, alias.developer_uid)
            await require_gates(bus, settings, submission_id, force=submission_id in alias.fallbacks, moved=alias)
        except SubmissionError as refusal:
            barred[submission_id] = refusal.message
    return alias.model_copy(update={"barred": barred})


async def _refuse_hosted(bus: Bus, submission_id: str) -> None:
    if await providers_behind(bus, submission_id):
        message = (
            f"{submission_id} would send users' text to a provider and cost money, "
            "so it is a fallback only if `fallbacks` lists its id."
        )
        raise SubmissionError("hosted_fallback", message, "List it.")


async def _health_change(bus: Bus, settings: ManagerSettings, alias: Alias) -> Alias | None:
    """Return the event that says that the alias is degraded or has recovered, or None if that has not changed."""
    incumbent = alias.serving[0]
    try:
        await require_in_service(bus, incumbent)
    except SubmissionError as fault:
        if alias.degraded:
            return None
        alias = await with_checked_fallbacks(bus, settings, alias)
        message = f"{fault.message.strip()} {_describe_fallbacks(alias)}"
        return moves.report(alias, "degraded", "model_unavailable", message, degraded=True)
    message = f"{incumbent} is back, and has its traffic again."
    return moves.report(alias, "recovered", "model_recovered", message, degraded=False) if alias.degraded else None


async def _gate_change(bus: Bus, settings: ManagerSettings, alias: Alias) -> Alias | None:
    """Return the event that bars a fallback or admits it again, or None if nothing has changed."""
    checked = await with_checked_fallbacks(bus, settings, alias)
    if checked.barred == alias.barred:
        return None
    return moves.report(checked, "fallbacks_checked", "fallbacks_changed", _describe_fallbacks(checked))


def _describe_fallbacks(alias: Alias) -> str:
    usable = ", then ".join(alias.usable_fallbacks)
    return " ".join([f"It falls back to {usable}." if usable else "It has no fallback.", *alias.barred.values()])
