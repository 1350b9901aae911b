"""Queries the log's tables. pyarrow reads the row groups that may match, and DuckDB picks the rows. Calls block."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, timedelta
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import duckdb
import pyarrow as pa

from seatrial_common.contract.request_log import Row, RowT
from seatrial_common.errors import FinalError, OutageError
from seatrial_common.storage.store import Store
from seatrial_log.columns import schema_of, to_rows
from seatrial_log.files import LogFile, current, list_files
from seatrial_log.filters import Filter
from seatrial_log.pages import Page, cursor_of, time_of_cursor
from seatrial_log.parquet import ParquetObject

T = TypeVar("T")

_THREADS = 4
_TRIES = 5
_PAGE_BYTES = 32 * 2**20
_KEPT_BYTES = 48 * 2**20
"""How much of what a query has fetched to pick its rows stays in memory, so that reading them needs no request."""
_CURSOR = "lpad(epoch_us(time)::VARCHAR, 17, '0') || '-' || id"
"""`cursor_of` in SQL."""


class _Match(NamedTuple):
    rank: str
    parquet: ParquetObject
    row_group: int
    row: int


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Open a DuckDB that sees only the tables that it is handed. It opens no file and loads no extension."""
    off = ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions")
    return duckdb.connect(config={**dict.fromkeys(off, False), "threads": 1, "temp_directory": ""})


def run_sql(query: str, table: pa.Table, values: Mapping[str, object] | None = None) -> pa.Table:
    """Run a query over an Arrow table, which it names as `log`."""
    with _database().cursor() as cursor:
        return cursor.register("log", table).sql(query, params=values).to_arrow_table()


class LogReader:
    def __init__(self, store: Store) -> None:
        self._store = store

    def find(self, kind: type[RowT], wanted: Filter, limit: int, cursor: str | None = None) -> Page[RowT]:
        """Return the newest wanted rows that come after a cursor. A page of very large rows has fewer than `limit`."""
        if cursor:
            until = time_of_cursor(cursor) + timedelta(microseconds=1)
            wanted = replace(wanted, until=min(until, wanted.until or until))

        def attempt() -> Page[RowT]:
            files = sorted(self.files(kind, wanted), key=lambda file: -file.latest)
            best, count = list[_Match](), 1
            while files and not (len(best) > limit and files[0].latest < int(best[-1].rank.partition("-")[0])):
                batch, files = files[:count], files[count:]
                count = min(2 * count, 4 * _THREADS)  # The newest file often has the whole page.
                best = self._top_ranked(kind, wanted, batch, _CURSOR, cursor or "~", limit + 1, best)
            sizes = accumulate(each.parquet.mean_row_bytes for each in best[:limit])
            rows = self._rows(kind, best[: max(1, sum(size <= _PAGE_BYTES for size in sizes))])
            return Page(rows, cursor_of(rows[-1]) if len(rows) < len(best) else None)

        return _with_retries(attempt)

    def sample(self, kind: type[RowT], wanted: Filter, size: int, seed: int) -> list[RowT]:
        """Return a uniform sample of the wanted rows. One seed gives one sample, however the files are compacted."""
        rank = f"md5('{seed:d} ' || id)"
        return _with_retries(
            lambda: self._rows(kind, self._top_ranked(kind, wanted, self.files(kind, wanted), rank, "~", size, []))
        )

    def query(self, kind: type[Row], wanted: Filter, columns: Collection[str], sql: str) -> list[dict[str, Any]]:
        """Run SQL over some columns of the wanted rows, which it names as `log`. They are all in memory meanwhile."""
        schema = pa.schema([each for each in schema_of(kind) if each.name in columns])

        def attempt() -> pa.Table:
            parts = _in_threads(partial(self.matching, kind, wanted, schema.names), self.files(kind, wanted))
            return pa.concat_tables([schema.empty_table(), *(it.cast(schema) for it in parts if it is not None)])

        result: list[dict[str, Any]] = run_sql(sql, _with_retries(attempt)).to_pylist()
        return result

    def files(self, kind: type[Row], wanted: Filter) -> list[LogFile]:
        """List the files whose times allow a wanted row."""
        day = None
        if wanted.since and wanted.until and wanted.until - wanted.since <= timedelta(days=1):
            first, last = (it.astimezone(UTC).date() for it in (wanted.since, wanted.until))
            day = first if first == last else None
        files = current(list_files(self._store, kind.TABLE, day))
        return [file for file in files if wanted.may_be_between(file.earliest, file.latest)]

    def matching(self, kind: type[Row], wanted: Filter, columns: Collection[str], file: LogFile) -> pa.Table | None:
        """Return some columns of a file's wanted rows, or None if it has none."""
        where, values = wanted.where(kind)
        query = "SELECT {} FROM log WHERE {}".format(", ".join(f'"{name}"' for name in columns), where)
        parts = ParquetObject(self._store, kind, file).candidates(wanted, {*wanted.columns(kind), *columns})
        found = [table for part in parts if len(table := run_sql(query, part, values))]
        return pa.concat_tables(found) if found else None

    def _top_ranked(
        self, kind: type[Row], wanted: Filter, files: list[LogFile], rank: str, below: str, n: int, best: list[_Match]
    ) -> list[_Match]:
        """Add the files' wanted rows to `best`, and return the `n` of the highest rank that is `below` a bound."""
        where, values = wanted.where(kind)
        query = f"""SELECT {rank} AS _rank, _row_group, _row FROM log WHERE {where} AND _rank < $below
            ORDER BY _rank DESC LIMIT {n:d}"""
        kept = sum(parquet.fetched_bytes for parquet in {match.parquet for match in best})

        def search(file: LogFile) -> list[_Match]:
            nonlocal kept
            parquet = ParquetObject(self._store, kind, file)
            parts = parquet.candidates(wanted, wanted.columns(kind))
            found = [it for part in parts for it in run_sql(query, part, {**values, "below": below}).to_pylist()]
            if found and (kept := kept + parquet.fetched_bytes) > _KEPT_BYTES:
                parquet.release()
            return [_Match(it["_rank"], parquet, it["_row_group"], it["_row"]) for it in found]

        for found in _in_threads(search, files):
            best = heapq.nlargest(n, {it.rank: it for it in best + found}.values(), lambda it: it.rank)
        return best

    def _rows(self, kind: type[RowT], matches: list[_Match]) -> list[RowT]:
        groups = defaultdict[ParquetObject, dict[int, list[_Match]]](dict)
        for match in matches:
            groups[match.parquet].setdefault(match.row_group, []).append(match)

        def read(parquet: ParquetObject) -> dict[_Match, RowT]:
            found = dict[_Match, RowT]()
            for number, table in parquet.read(sorted(groups[parquet])):
                group = groups[parquet][number]
                found.update(zip(group, to_rows(kind, table.take([each.row for each in group])), strict=True))
            parquet.release()
            return found

        rows = {match: row for found in _in_threads(read, groups) for match, row in found.items()}
        return [rows[match] for match in matches]


def _in_threads(work: Callable[[Any], T], items: Collection[Any]) -> Iterator[T]:
    with ThreadPoolExecutor(_THREADS) as threads:
        yield from threads.map(work, items)


def _with_retries(attempt: Callable[[], T]) -> T:
    """Run a query again if the recorder has replaced a file since the query listed it."""
    for _ in range(_TRIES):
        try:
            return attempt()
        except FinalError as error:
            if error.code != "object_missing":
                raise
    raise OutageError("log_changing", "The request log's files keep changing during this query.", "Try again.")
