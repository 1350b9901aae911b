"""Decides who may call and see a submission."""

from seatrial_common.contract.events import StatusChanged
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.visibility import visibility_of
from seatrial_gateway.access import Caller
from seatrial_gateway.view import View


def may_call(view: View, caller: Caller, name: str) -> bool:
    """Return whether the name is an alias or a deployed submission that answers this caller.

    This is the one rule for every inference route, the lists of models and the arena.
    """
    return is_open_to(view, caller, name) and not view.forbidden_provider(name, caller.key)


def is_open_to(view: View, caller: Caller, name: str) -> bool:
    """Decide by visibility alone. A private model is open to others only as an alias, or to an app that lists it."""
    if caller.is_app:
        return name in caller.key.models and (name in view.aliases or name in view.routes)
    if name in view.aliases:
        return True
    if (route := view.routes.get(name)) is None:
        return False
    return route.visibility == "team" or caller.may_manage(route.status)


async def may_see(bus: Bus, caller: Caller, status: StatusChanged) -> bool:
    """Return whether a submission exists for this caller. Another developer's does if it is deployed and the team's."""
    if caller.may_manage(status):
        return True
    return status.is_shown_to(caller.name) and await visibility_of(bus, status.submission_id) == "team"
