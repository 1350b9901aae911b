"""Reads and changes the records of model servers."""

from collections.abc import Callable

from seatrial_common.messaging.bus import Bus
from seatrial_common.records.servers import Server, ServerChoice


async def all_servers(bus: Bus) -> list[Server]:
    return list({stored.event.name: stored.event async for stored in bus.history(Server)}.values())


async def server_of(bus: Bus, submission_id: str, run: int) -> Server | None:
    """Return the server that was chosen for a run. The run may not have joined it yet, or may have left it."""
    choice = await bus.get(ServerChoice, submission_id=submission_id, run=run)
    return await bus.get(Server, name=choice.server) if choice else None


async def update_server(bus: Bus, name: str, change: Callable[[Server], Server]) -> Server | None:
    """Change a server's record by compare-and-set, and return the result, or None if the server has been deleted.

    The change may be applied twice, and must do nothing the second time.
    """

    def decide(last: Server | None) -> Server | None:
        return changed if last and (changed := change(last)) != last else None

    stored = await bus.update(Server, decide, name=name)
    return stored.event if stored else None
