"""Keeps the statuses of the submissions that are pending or deployed in memory."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import datetime

from pydantic import ValidationError

from seatrial_common.contract.base import Event
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.status import LIVE, Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.tail import Entry, tail
from seatrial_common.records.converters import read_record
from seatrial_common.records.indexes import LiveSnapshot

_STATUS = StatusChanged.at(submission_id="")
_MAX_SNAPSHOT_IDS = 12_000


class LiveSubmissions:
    """The live submissions' statuses by id, and how many submissions have each status."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.statuses: dict[str, StatusChanged] = {}
        self.counts: Counter[Status] = Counter()
        self.seq = 0
        """The stream sequence of the last status that was read."""
        self._time: datetime | None = None
        self.position = 0
        """The stream sequence after which `follow` goes on."""

    @property
    def deployed(self) -> list[StatusChanged]:
        return [each for each in self.statuses.values() if each.status is Status.DEPLOYED]

    async def load(self) -> None:
        """Start from the stored snapshot, if it belongs to this stream, and replay the statuses after it."""
        bus = self._bus
        self.position = await bus.end_of(Event.STREAM)
        snapshot = await bus.get(LiveSnapshot)
        mark = await anext(bus.history(StatusChanged, after=snapshot.seq - 1), None) if snapshot else None
        if snapshot and mark and (mark.seq, mark.event.time) == (snapshot.seq, snapshot.time):
            self.seq = snapshot.seq
            self._time = snapshot.time
            self.counts = Counter(snapshot.counts)
            for submission_id in snapshot.live:
                if status := await bus.get(StatusChanged, submission_id=submission_id):
                    self.statuses[submission_id] = status
        async with aclosing(tail(bus, Event.STREAM, StatusChanged.at(), self.seq)) as batches:
            async for batch in batches:
                self._apply(batch.entries)
                if batch.caught_up:
                    return

    async def follow(self, subject: str | None = StatusChanged.at()) -> AsyncIterator[list[Entry]]:
        """Apply each batch of events that comes after `load`, and yield it. A wider subject shows other events too."""
        async with aclosing(tail(self._bus, Event.STREAM, subject, self.position)) as batches:
            async for batch in batches:
                self._apply(batch.entries)
                yield batch.entries
                self.position = batch.entries[-1].seq if batch.entries else self.position

    async def save(self) -> None:
        """Store a snapshot, which only makes the next `load` quicker."""
        if self._time and len(self.statuses) <= _MAX_SNAPSHOT_IDS:
            snapshot = LiveSnapshot(seq=self.seq, time=self._time, counts=self.counts, live=sorted(self.statuses))
            await self._bus.put(snapshot)

    def _apply(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry.seq <= self.seq or not entry.subject.startswith(_STATUS):
                continue
            try:
                status = read_record(StatusChanged, entry.data)
            except ValidationError:
                continue  # The consumers that pass over it say so.
            self.seq = entry.seq
            self._time = status.time
            self.counts[status.status] += 1
            if status.previous:
                self.counts[status.previous] -= 1
            self.statuses.pop(status.submission_id, None)
            if status.status in LIVE:
                self.statuses[status.submission_id] = status
