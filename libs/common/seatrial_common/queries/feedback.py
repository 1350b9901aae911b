"""Reads a submission's rating, and the thumbs that it has had."""

from collections.abc import AsyncIterator
from datetime import datetime

from seatrial_common.contract.cloudevents import read_inbound
from seatrial_common.contract.feedback import Rating, Thumbs
from seatrial_common.messaging.bus import Bus


async def read_rating(bus: Bus, submission_id: str) -> Rating:
    """Return the submission's rating, which is empty if it has had no feedback."""
    return await bus.get(Rating, submission_id=submission_id) or Rating(submission_id=submission_id)


async def recent_thumbs(bus: Bus, rating: Rating) -> AsyncIterator[tuple[Thumbs, int, datetime]]:
    """Yield the latest thumbs that count in a rating, each with its stream sequence and its time."""
    for seq in rating.recent_thumbs:
        if (stored := await bus.message_at(Thumbs.STREAM, seq)) and stored.data and stored.time:
            yield Thumbs.as_published(read_inbound(stored.data).body), seq, stored.time
