"""The request log as a service reads it. pyarrow and DuckDB are imported by the first query, not at start-up."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from seatrial_common.contract.request_log import RequestRow, Row, RowT
from seatrial_common.settings import StoreSettings
from seatrial_log.filters import Filter
from seatrial_log.pages import Page

if TYPE_CHECKING:
    from seatrial_log.reader import LogReader

T = TypeVar("T")

_QUERIES_AT_ONCE = 2
"""Each takes a few threads, and holds a few files' columns in memory."""


class Log:
    def __init__(self, settings: StoreSettings) -> None:
        self._settings = settings
        self._slots = asyncio.Semaphore(_QUERIES_AT_ONCE)

    async def find(self, kind: type[RowT], wanted: Filter, limit: int, cursor: str | None = None) -> Page[RowT]:
        """Return a page of the wanted rows, newest first. Pass its `next` as the cursor to get the page after it."""
        return await self._run(lambda: self._reader.find(kind, wanted, limit, cursor))

    async def scan(self, kind: type[RowT], wanted: Filter, page_size: int = 1000) -> AsyncIterator[RowT]:
        """Yield every wanted row, newest first."""
        cursor: str | None = ""
        while cursor is not None:
            page = await self.find(kind, wanted, page_size, cursor)
            for row in page.rows:
                yield row
            cursor = page.next

    async def requests(self, ids: Collection[str]) -> dict[str, RequestRow]:
        """Return the records of those of these requests that the log has."""
        return {row.id: row async for row in self.scan(RequestRow, Filter().of_requests(ids))} if ids else {}

    async def sample(self, kind: type[RowT], wanted: Filter, size: int, seed: int) -> list[RowT]:
        """Return a uniform sample of the wanted rows. A smaller one with the same seed is the start of a larger one."""
        return await self._run(lambda: self._reader.sample(kind, wanted, size, seed))

    async def query(self, kind: type[Row], wanted: Filter, columns: Collection[str], sql: str) -> list[dict[str, Any]]:
        """Run SQL over some columns of the wanted rows, as in `SELECT sum(prompt_tokens) AS tokens FROM log`."""
        return await self._run(lambda: self._reader.query(kind, wanted, columns, sql))

    async def _run(self, query: Callable[[], T]) -> T:
        await self._slots.acquire()
        running = asyncio.ensure_future(asyncio.to_thread(query))
        running.add_done_callback(lambda _: self._slots.release())  # A thread goes on when its caller has left.
        return await asyncio.shield(running)

    @cached_property
    def _reader(self) -> "LogReader":
        from seatrial_common.storage.store import Store
        from seatrial_log.reader import LogReader

        return LogReader(Store(self._settings))
