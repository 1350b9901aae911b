"""Changes who makes or uses an artifact."""

from seatrial_common.messaging.bus import Bus
from seatrial_common.records.artifacts import Artifact


async def compare_and_swap(bus: Bus, seen: Artifact | None, wanted: Artifact) -> bool:
    """False if the record is no longer as it was seen."""
    changed = await bus.update(Artifact, lambda last: wanted if last == seen != wanted else None, **vars(wanted))
    return changed is not None and changed.event == wanted
