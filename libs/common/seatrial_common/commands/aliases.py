"""Asks the deployment manager to move an alias."""

from seatrial_common.commands.receipts import publish_for_receipt, require_accepted
from seatrial_common.contract.aliases import Alias, Move
from seatrial_common.contract.events import Requested
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.aliases import AliasState, checked_alias, state_of, unknown_alias


async def move_alias(bus: Bus, action: str, name: str, move: Move, moved_by: str | None) -> AliasState:
    """Promote, roll back or remove an alias, and return its new state. A rejection is raised."""
    name = checked_alias(name)
    body = {**move.model_dump(exclude_defaults=True), "alias": name, "moved_by": moved_by}
    require_accepted(await publish_for_receipt(bus, Requested.at(action=action), body))
    if (moved := await bus.get(Alias, name=name)) is None:
        raise unknown_alias(name)
    return await state_of(bus, moved)
