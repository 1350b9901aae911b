"""Reads a submission's rating, and the feedback stream as it was published."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime
from typing import NamedTuple

from seatrial_common.contract.feedback import Battle, Rating
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.tail import Batch, Entry, tail
from seatrial_common.records.feedback import BareVote, MovedFeedback


class Published(NamedTuple):
    """A message of the feedback stream."""

    time: datetime
    data: bytes
    moved: bool = False
    """Whether its text has gone to the bucket, so that `data` is only the bare vote."""


async def read_rating(bus: Bus, submission_id: str) -> Rating:
    """Return the submission's rating, which is empty if it has had no feedback."""
    return await bus.get(Rating, submission_id=submission_id) or Rating(submission_id=submission_id)


async def feedback_at(bus: Bus, seq: int) -> Published | None:
    """Return the message at a sequence of the feedback stream, or its bare vote if it has been moved."""
    if (stored := await bus.message_at(Battle.STREAM, seq)) and stored.time:
        return Published(stored.time, stored.data or b"")
    vote = (await _BareVotes(bus).between(seq - 1, seq + 1)).get(seq)
    return Published(vote.time, vote.data.encode(), moved=True) if vote else None


async def follow_feedback(bus: Bus, after: int) -> AsyncGenerator[Batch]:
    """Yield the feedback past a sequence, for ever, with a bare vote in the place of each message that has been moved.

    So every reader counts the same votes in the same order, whenever it reads.
    """
    bare = _BareVotes(bus)
    async with aclosing(tail(bus, Battle.STREAM, None, after)) as batches:
        async for batch in batches:
            entries = list[Entry]()
            for entry in batch.entries:
                if entry.seq > after + 1:
                    missing = await bare.between(after, entry.seq)
                    entries += (Entry(seq, Battle.SUBJECT, vote.data.encode()) for seq, vote in missing.items())
                if entry.subject != MovedFeedback.SUBJECT:
                    entries.append(entry)
                after = entry.seq
            yield Batch(entries, batch.caught_up)


class _BareVotes:
    """Finds the votes for gaps in the stream. Gaps are asked for in order, so each record is read only once."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._record = MovedFeedback(through=0)
        self._seq = 0

    async def between(self, low: int, high: int) -> dict[int, BareVote]:
        """Return the votes whose sequence is above `low` and below `high`, in order."""
        found = self._held(low, high)
        if self._record.through < high - 1:
            async for stored in self._bus.history(MovedFeedback, after=max(low, self._seq)):
                self._record, self._seq = stored.event, stored.seq
                found |= self._held(low, high)
                if self._record.through >= high - 1:
                    break
        return found

    def _held(self, low: int, high: int) -> dict[int, BareVote]:
        votes = self._record.votes
        wanted = range(max(low + 1, next(iter(votes), high)), min(high, self._record.through + 1))
        return {seq: votes[seq] for seq in wanted if seq in votes}
