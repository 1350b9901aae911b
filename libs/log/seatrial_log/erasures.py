"""Tracks the erased users, and removes their content from rows that are written after the erasure."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing

from seatrial_common.contract.erasure import name_digest, pseudonym
from seatrial_common.contract.request_log import Row, RowT, time_of_request
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.tail import tail
from seatrial_common.queries.keys import digest_secret
from seatrial_common.records.erasures import Erasure


class Erasures:
    def __init__(self, bus: Bus) -> None:
        self.latest = dict[str, Erasure]()
        """Each erased user's last erasure, by pseudonym."""
        self._bus = bus
        self._secret = b""
        self._seq = 0
        self._lock = asyncio.Lock()

    async def refresh(self) -> None:
        async with self._lock:
            if (end := await self._bus.end_of(Erasure.STREAM)) > self._seq:
                async for stored in self._bus.history(Erasure, after=self._seq):
                    await self._add(stored.event)
                self._seq = end

    async def follow(self) -> None:
        """Learn of each erasure as it is asked for, for ever."""
        async with aclosing(tail(self._bus, Erasure.STREAM, Erasure.at(), self._seq)) as batches:
            async for batch in batches:
                for entry in batch.entries:
                    await self._add(Erasure.model_validate_json(entry.data))
                    self._seq = entry.seq

    async def _add(self, erasure: Erasure) -> None:
        self._secret = self._secret or await digest_secret(self._bus)
        self.latest[erasure.pseudonym] = erasure

    def screened(self, row: RowT) -> RowT:
        """Return the row without its content and its user's name, if it stems from before that user's erasure."""
        if row.user is None or not self.latest:
            return row
        if (erasure := self.latest.get(pseudonym(self._secret, name_digest(row.user)))) is None:
            return row
        origin = time_of_request(getattr(row, "request_id", None) or "") or row.time
        if min(origin, row.time) > erasure.cutoff:
            return row
        return row.without_content().model_copy(update={"user": erasure.pseudonym})

    async def screen(self, rows: Sequence[Row]) -> list[Row]:
        """Return the rows as they may be stored now."""
        await self.refresh()
        return [self.screened(row) for row in rows]
