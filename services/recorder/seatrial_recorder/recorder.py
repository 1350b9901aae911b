"""Moves rows from the stream to the bucket, and makes every other change to the log's files."""

import asyncio
import sys
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import date
from functools import cached_property, partial
from typing import TYPE_CHECKING

import structlog
from nats.js.api import StreamState
from prometheus_client import Counter, Gauge

from seatrial_common.contract.base import now
from seatrial_common.contract.request_log import Row
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.cancellation import run_to_completion
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.streams import TRANSIT_STREAM
from seatrial_common.queries.request_log import backlog_seconds
from seatrial_common.records import namespaces
from seatrial_common.storage.store import Store
from seatrial_log.files import current, has_files, list_files
from seatrial_log.filters import Filter
from seatrial_log.tables import TABLES
from seatrial_log.transit import DROPPED, parse_row, unpack

if TYPE_CHECKING:
    from seatrial_log.writer import Change, LogWriter

log = structlog.get_logger()

Screen = Callable[[Sequence[Row]], Awaitable[Sequence[Row]]]
"""Takes rows of one table that are about to be written, and returns them as they may be stored."""

WRITTEN = Counter("seatrial_log_rows", "Rows that were written to the request log.", ["table"])
BACKLOG = Gauge("seatrial_log_backlog_seconds", "How long the oldest row has waited to be written to the request log.")

_DRAIN_SECONDS = 2.0
_COMPACT_SECONDS = 600
_BATCH_BYTES = 4 * 2**20
_BATCH_MESSAGES = 2000


class Recorder:
    """Writes, merges and rewrites the log's files. Each change holds a lease, so any number of replicas may run."""

    def __init__(self, bus: Bus, store: Store, screen: Screen | None = None) -> None:
        self._bus = bus
        self._store = store
        self._screen = screen
        self._lease = Lease(bus, "request-log")
        self._lock = asyncio.Lock()
        DROPPED.labels("unreadable")

    async def keep_draining(self) -> None:
        while True:
            await self.drain()
            await asyncio.sleep(_DRAIN_SECONDS)

    async def drain(self) -> None:
        """Write the rows that are in the stream now, and remove them from it.

        A row leaves the stream only when the bucket has it, and the writer skips a row that the bucket has. So a
        kill at any point loses and repeats nothing.
        """
        end = (state := await self._state()).last_seq
        while state.messages and state.first_seq <= end:
            async with self._exclusive():
                batch, seq = await self._read_batch()
                for kind, rows in batch.items():
                    await self._append(kind, rows)
                if seq:
                    await self._bus.retry_during_outage(partial(self._bus.js.purge_stream, TRANSIT_STREAM, seq + 1))
            for kind, rows in batch.items():
                for day in {row.time.date() for row in rows}:
                    await self.compact(kind, day)
            state = await self._state()

    async def write(self, kind: type[Row], rows: Sequence[Row]) -> None:
        """Write rows that did not come through the stream. Writing them again repeats nothing."""
        async with self._exclusive():
            await self._append(kind, rows)

    async def keep_compacting(self) -> None:
        while True:
            for kind in TABLES.values():
                if await asyncio.to_thread(has_files, self._store, kind.TABLE):
                    await self.compact(kind)
            await asyncio.sleep(_COMPACT_SECONDS)

    async def compact(self, kind: type[Row], day: date | None = None) -> None:
        """Merge a table's small files, of one day or of all."""
        merged = True
        while merged:
            async with self._exclusive():
                merged = await run_to_completion(lambda: self._writer.compact(kind, now().date(), day))

    async def rewrite(self, kind: type[Row], wanted: Filter, change: "Change") -> int:
        """Pass a table's wanted rows through `change`, and return how many it has changed.

        It goes file by file, so that new rows are written meanwhile. When it returns, no older copy of a row is left.
        """
        changed = 0
        files = current(await asyncio.to_thread(list_files, self._store, kind.TABLE))
        for day, end in {file.day: file.last for file in files}.items():
            done = -1
            while done < end:
                async with self._exclusive():
                    done, count = await run_to_completion(partial(self._rewrite_next, kind, day, done, wanted, change))
                changed += count
        return changed

    def _rewrite_next(self, kind: type[Row], day: date, done: int, wanted: Filter, change: "Change") -> tuple[int, int]:
        """Go through the day's files from the write after `done`, until one changes.

        Return the last write that has been dealt with, and the count of changed rows.
        """
        for file in self._writer.tidy(kind, day):
            is_due = file.last > done and wanted.may_be_between(file.earliest, file.latest)
            if is_due and (count := self._writer.rewrite(kind, file, wanted, change)):
                return file.last, count
        return sys.maxsize, 0

    async def _append(self, kind: type[Row], rows: Sequence[Row]) -> None:
        screened = await self._screen(rows) if self._screen else rows
        WRITTEN.labels(kind.TABLE).inc(await run_to_completion(lambda: self._writer.append(kind, screened)))

    async def _read_batch(self) -> tuple[dict[type[Row], list[Row]], int]:
        """Return the stream's first rows by table, and the sequence of the last message that they are from."""
        batch = defaultdict[type[Row], list[Row]](list)
        seq = size = 0
        for _ in range(_BATCH_MESSAGES):
            if (message := await self._bus.message_after(TRANSIT_STREAM, namespaces.TRANSIT, seq)) is None:
                break
            seq = message.seq or 0
            try:
                table, lines = unpack(message)
                size += sum(map(len, lines))
                rows = [parse_row(TABLES[table], line) for line in lines]
                batch[TABLES[table]] += rows
            except (KeyError, ValueError, zlib.error) as error:  # The error's text would quote the content.
                DROPPED.labels("unreadable").inc()
                log.error("Passed over unreadable rows", seq=seq, error=type(error).__name__)
            if size >= _BATCH_BYTES:
                break
        return batch, seq

    async def _state(self) -> StreamState:
        state = (await self._bus.retry_during_outage(partial(self._bus.js.stream_info, TRANSIT_STREAM))).state
        BACKLOG.set(await backlog_seconds(self._bus) if state.messages else 0)
        return state

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        async with self._lock, self._lease.when_free(pause=0.1):
            yield

    @cached_property
    def _writer(self) -> "LogWriter":
        from seatrial_log.writer import LogWriter  # An idle recorder does without pyarrow and DuckDB.

        return LogWriter(self._store, self._lease.require_held)
