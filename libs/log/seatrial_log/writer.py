"""Appends to, compacts and rewrites the log's tables. Calls block, and only the holder of the log's lease makes them.

Each call can be stopped at any point and made again.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from seatrial_common.contract.request_log import Row, RowT
from seatrial_common.storage.store import Store
from seatrial_log.columns import schema_of, to_arrow
from seatrial_log.compaction import merges
from seatrial_log.files import LogFile, current, list_files
from seatrial_log.filters import Filter, microseconds
from seatrial_log.parquet import ParquetObject, encode
from seatrial_log.reader import LogReader

Change = Callable[[pa.Table], pa.Table]
"""Takes some rows, and returns them as they should be stored, with their ids and times unchanged."""


class LogWriter:
    def __init__(self, store: Store, require_lease: Callable[[], None] = lambda: None) -> None:
        self._store = store
        self._require_lease = require_lease
        self._reader = LogReader(store)

    def append(self, kind: type[RowT], rows: Sequence[RowT]) -> int:
        """Write a file for each of the rows' days, and return how many rows were new.

        A row is left out if the table has one with the same id and time, so writing rows again repeats nothing.
        """
        by_day = defaultdict[date, dict[tuple[str, int], RowT]](dict)
        for row in rows:
            by_day[row.time.date()].setdefault((row.id, microseconds(row.time)), row)
        for day, new in by_day.items():
            files = current(list_files(self._store, kind.TABLE, day))
            earliest, latest = min(time for _, time in new), max(time for _, time in new)
            for file in files:
                if file.earliest <= latest and earliest <= file.latest:
                    for stored in self._keys_in(kind, file, [row_id for row_id, _ in new]):
                        new.pop(stored, None)
            if new:
                # By the clock, so that a writer which has lost its lease unawares overwrites no other's file.
                number = max(time.time_ns() // 1000, files[-1].last + 1 if files else 0)
                self._store.ensure_bucket(self._store.uri(""))
                self._put(kind, to_arrow(kind, list(new.values())), day, number, number, 0)
        return sum(map(len, by_day.values()))

    def compact(self, kind: type[Row], today: date, day: date | None = None) -> bool:
        """Delete replaced files, and merge one run of small ones, of one day or of any. Return whether it merged."""
        for each, files in groupby(self.tidy(kind, day), lambda file: file.day):
            for run in merges(list(files), is_complete=each < today):
                parts = [ParquetObject(self._store, kind, file).read_all() for file in run]
                self._replace(kind, run, _without_repeats(pa.concat_tables(parts)))
                return True
        return False

    def tidy(self, kind: type[Row], day: date | None = None) -> list[LogFile]:
        """Delete the replaced files that a stopped writer has left, and return the others."""
        files = list_files(self._store, kind.TABLE, day)
        kept = current(files)
        for file in set(files) - set(kept):
            self._store.delete(self._store.uri(file.key))
        return kept

    def rewrite(self, kind: type[Row], file: LogFile, wanted: Filter, change: Change) -> int:
        """Pass a file's wanted rows through `change`, and replace the file if they differ. Return their count if so."""
        if (found := self._reader.matching(kind, wanted, ["id"], file)) is None:
            return 0
        table = ParquetObject(self._store, kind, file).read_all()
        is_wanted = pc.is_in(table["id"], found["id"])
        before = table.filter(is_wanted)
        if (after := change(before).cast(schema_of(kind))).equals(before):
            return 0
        self._replace(kind, [file], pa.concat_tables([table.filter(pc.invert(is_wanted)), after]))
        return len(before)

    def _keys_in(self, kind: type[Row], file: LogFile, ids: list[str]) -> list[tuple[str, int]]:
        keys = list[tuple[str, int]]()
        for part in ParquetObject(self._store, kind, file).candidates(Filter({"id": ids}), ["id", "time"]):
            part = part.filter(pc.is_in(part["id"], pa.array(ids, pa.string())))
            keys += zip(part["id"].to_pylist(), part["time"].cast(pa.int64()).to_pylist(), strict=True)
        return keys

    def _replace(self, kind: type[Row], files: Sequence[LogFile], table: pa.Table) -> None:
        self._put(kind, table, files[0].day, files[0].first, files[-1].last, 1 + max(it.version for it in files))
        for file in files:
            self._store.delete(self._store.uri(file.key))

    def _put(self, kind: type[Row], table: pa.Table, day: date, first: int, last: int, version: int) -> None:
        times = pc.min_max(table["time"].cast(pa.int64())).as_py()
        file = LogFile(kind.TABLE, day, first, last, version, times["min"], times["max"], table.nbytes)
        data = encode(kind, table)
        self._require_lease()  # Or another writer may have written or erased these rows meanwhile.
        self._store.put(self._store.uri(file.key), data)


def _without_repeats(table: pa.Table) -> pa.Table:
    """Keep the first of the rows with one id and time. A writer that was frozen in mid-request can leave a second."""
    numbered = table.select(["id", "time"]).append_column("row", pa.arange(0, len(table)))
    firsts = numbered.group_by(["id", "time"], use_threads=False).aggregate([("row", "min")])["row_min"]
    return table if len(firsts) == len(table) else table.take(firsts)
