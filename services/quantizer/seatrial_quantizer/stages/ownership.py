"""Updates the record of which run makes or uses an artifact."""

from seatrial_common.messaging.bus import Bus
from seatrial_common.records.artifacts import Artifact


async def compare_and_swap(bus: Bus, expected: Artifact | None, updated: Artifact) -> bool:
    """Replace an artifact's record. Return False if it no longer equals `expected`."""
    changed = await bus.update(Artifact, lambda last: updated if last == expected != updated else None, **vars(updated))
    return changed is not None and changed.event == updated
