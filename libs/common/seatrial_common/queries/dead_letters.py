"""Reads the messages that a service kept failing on and has set aside."""

from seatrial_common.contract.control import DeadLetter
from seatrial_common.messaging.bus import Bus


async def all_dead_letters(bus: Bus) -> list[DeadLetter]:
    """Return the dead letters in the order of the original messages."""
    return sorted([stored.event async for stored in bus.history(DeadLetter)], key=lambda letter: letter.seq)
