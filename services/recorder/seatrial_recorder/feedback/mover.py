"""Copies the feedback stream to the log, and deletes from the stream each message that has more than a vote.

Every step can be repeated:

1. Write the rows to the bucket, which skips those that it has.
2. Read them back.
3. Append the bare votes to the stream, where readers find them in the place of the messages.
4. Delete those messages.
"""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from datetime import timedelta
from functools import partial

from nats.js.errors import APIError
from prometheus_client import Counter
from pydantic_core import to_json

from seatrial_common.contract.base import now
from seatrial_common.contract.feedback import Battle
from seatrial_common.contract.feedback_log import FeedbackRow
from seatrial_common.errors import PlatformError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.tail import Entry, tail
from seatrial_common.records.feedback import BareVote, MovedFeedback
from seatrial_log.filters import Filter
from seatrial_log.log import Log
from seatrial_recorder.feedback.messages import split
from seatrial_recorder.feedback.records import with_request_records
from seatrial_recorder.recorder import Recorder

MOVED = Counter("seatrial_feedback_moved", "Messages whose text has been moved from the feedback stream to the log.")

_POLL_SECONDS = 1
_WAIT_FOR_RECORD = timedelta(seconds=10)
"""Feedback may overtake its request's record, which the gateway publishes in a batch."""
_VOTES_PER_RECORD = 100
"""This many bare votes fit in a NATS message, however long their ids are."""
_CHECKPOINT_EVERY = 20_000
"""The position is stored after this many messages even if none was moved, which shortens the next start."""


class FeedbackMover:
    """Moves feedback under a lease, from the last stored position, so any number of replicas may run."""

    def __init__(self, bus: Bus, recorder: Recorder, log: Log) -> None:
        self._bus = bus
        self._recorder = recorder
        self._log = log
        self._lock = asyncio.Lock()
        self._seq = 0
        """All messages up to this sequence have been dealt with."""

    async def keep_moving(self) -> None:
        while True:
            await self.move()
            await asyncio.sleep(_POLL_SECONDS)

    async def move(self) -> int:
        """Move what the stream has now, and return the sequence up to which that is done."""
        if (end := await self._bus.end_of(Battle.STREAM)) <= self._seq:
            return self._seq
        async with self._lock, Lease(self._bus, "feedback").when_free(pause=0.1):
            if (last := await self._bus.get(MovedFeedback)) and last.through > self._seq:
                await self._delete(last)  # Whoever stored it may have been killed before this.
            stored_through = last.through if last else 0
            async with aclosing(tail(self._bus, Battle.STREAM, None, self._seq)) as batches:
                async for batch in batches:
                    if batch.entries and not await self._move_batch(batch.entries):
                        break
                    if self._seq >= stored_through + _CHECKPOINT_EVERY:
                        await self._replace(MovedFeedback(through=(stored_through := self._seq)))
                    if self._seq >= end:
                        break
                    if batch.caught_up and await self._bus.message_at(Battle.STREAM, end) is None:
                        self._seq = end  # An operator has deleted the last messages.
                        break
            return self._seq

    async def _move_batch(self, entries: Sequence[Entry]) -> bool:
        """Move a batch. Return False if its end has to wait for a request's record."""
        parts = {it.seq: part for it in entries if it.subject == Battle.SUBJECT and (part := split(it.data))}
        messages = await asyncio.gather(*(self._bus.message_at(Battle.STREAM, seq) for seq in parts))
        found = [parts[it.seq].row(it.seq, it.time) for it in messages if it and it.seq and it.time]
        rows = list[FeedbackRow]()
        through = entries[-1].seq
        if any(row.request_id or row.battle_id for row in found):
            await self._recorder.drain()
        for row, lacks_record in await with_request_records(self._log, found):
            if lacks_record and abs(now() - row.time) < _WAIT_FOR_RECORD:
                through = row.seq - 1
                break
            rows.append(row)
        if rows:
            await self._recorder.write(FeedbackRow, rows)
            await self._verify(rows)
        votes = [(row.seq, BareVote(time=row.time, data=vote)) for row in rows if (vote := parts[row.seq].bare_vote)]
        for start in range(0, len(votes), _VOTES_PER_RECORD):
            chunk = dict(votes[start : start + _VOTES_PER_RECORD])
            await self._replace(MovedFeedback(through=max(chunk), votes=chunk))
        self._seq = through
        return through == entries[-1].seq

    async def _verify(self, rows: Sequence[FeedbackRow]) -> None:
        """Raise unless the bucket gives each row's content back, or has the row and has erased that content."""

        def content(row: FeedbackRow) -> bytes:
            return to_json([getattr(row, name) for name in row.CONTENT])

        wanted = Filter({"id": [row.id for row in rows]}, since=min(row.time for row in rows))
        stored = {row.id: content(row) async for row in self._log.scan(FeedbackRow, wanted)}
        if lost := [row for row in rows if stored.get(row.id) not in (content(row), content(row.without_content()))]:
            message = f"The bucket does not give back feedback {lost[0].seq}, so it stays in the stream."
            raise PlatformError("copy_not_verified", message, "Check the store's log.")

    async def _replace(self, record: MovedFeedback) -> None:
        """Store the bare votes, and then delete the messages that they replace."""
        first = min(record.votes, default=record.through)
        last = await self._bus.update(MovedFeedback, lambda last: None if last and last.through >= first else record)
        if record.votes and (last is None or last.event != record):
            raise PlatformError("overtaken", "Another recorder has moved this feedback.", "Nothing needs doing.")
        await self._delete(record)

    async def _delete(self, record: MovedFeedback) -> None:
        for seq in record.votes:
            MOVED.inc(await delete_message(self._bus, Battle.STREAM, seq))
        self._seq = record.through


async def delete_message(bus: Bus, stream: str, seq: int) -> bool:
    """Delete a message, and return whether it was still there. The server overwrites it on its disk."""
    try:
        await bus.retry_during_outage(partial(bus.js.delete_msg, stream, seq))
    except APIError:
        if await bus.message_at(stream, seq):
            raise
        return False
    return True
