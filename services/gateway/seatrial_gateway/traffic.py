"""Decides who may read, backtest and export recorded traffic."""

from collections.abc import Collection

from seatrial_common.contract.aliases import Alias
from seatrial_common.process.http import HttpError
from seatrial_common.queries.aliases import alias_named, all_aliases
from seatrial_gateway.routing import RequestContext

_REMEDY = "An admin can grant it, with `seatrial record ALIAS --reader NAME`."


async def require_reader(context: RequestContext, alias: str | None) -> None:
    """Refuse unless the caller is an admin, or has been granted this alias's traffic. None stands for all traffic."""
    if context.caller.admin:
        return
    if not (alias and _is_reader(context, await alias_named(context.gateway.bus, alias))):
        whose = f"the traffic of {alias[:64]}" if alias else "traffic that is not an alias's"
        raise HttpError(403, "not_granted", f"You have not been granted {whose}.", _REMEDY)


async def readable_aliases(context: RequestContext) -> list[str] | None:
    """Return the aliases whose traffic the caller may read, or None for an admin. Refuse one who may read none."""
    if context.caller.admin:
        return None
    if not (names := [alias.name for alias in await all_aliases(context.gateway.bus) if _is_reader(context, alias)]):
        raise HttpError(403, "not_granted", "You have not been granted any alias's traffic.", _REMEDY)
    return names


async def withheld_requests(context: RequestContext, ids: Collection[str]) -> set[str]:
    """Return those of these requests that the caller may not read. One that has no record is for admins."""
    if context.caller.admin or not ids:
        return set()
    granted = {alias.name for alias in await all_aliases(context.gateway.bus) if _is_reader(context, alias)}
    records = await context.gateway.log.requests(ids) if granted else {}
    return set(ids) - {record.id for record in records.values() if record.alias in granted}


def _is_reader(context: RequestContext, alias: Alias | None) -> bool:
    return alias is not None and not context.caller.is_app and context.caller.name in alias.readers
