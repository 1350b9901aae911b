"""The names of a table's files, which say what each holds and which files it replaces.

A file never changes. Compaction and erasure write a new one whose name covers the old ones, and then delete those. A
reader skips any file that another covers, so it sees each row once, whenever the writer was stopped.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby
from typing import Self

from seatrial_common.storage.store import Listed, Store

_NAME = re.compile(r"/day=(\d{4}-\d\d-\d\d)/(\d+)-(\d+)-v(\d+)_(\d+)-(\d+)_(\d+)\.parquet$")


@dataclass(frozen=True)
class LogFile:
    table: str
    day: date
    first: int
    last: int
    """Each write to a day gets a higher number. The file has the rows of the writes from `first` to `last`."""
    version: int
    """How often its rows have been rewritten."""
    earliest: int
    latest: int
    """The times of its first and last row, in microseconds."""
    raw_bytes: int
    """Its size in memory."""
    size: int = field(default=0, compare=False)

    @classmethod
    def parse(cls, table: str, listed: Listed) -> Self | None:
        if (found := _NAME.search(listed.uri)) is None:
            return None
        first, last, version, earliest, latest, raw_bytes = map(int, found.groups()[1:])
        return cls(table, date.fromisoformat(found[1]), first, last, version, earliest, latest, raw_bytes, listed.size)

    @property
    def key(self) -> str:
        name = f"{self.first}-{self.last}-v{self.version}_{self.earliest}-{self.latest}_{self.raw_bytes}"
        return f"{folder(self.table, self.day)}{name}.parquet"


def folder(table: str, day: date | None = None) -> str:
    return f"log/{table}/" + (f"day={day.isoformat()}/" if day else "")


def list_files(store: Store, table: str, day: date | None = None) -> list[LogFile]:
    """List the files of a table or of one of its days, with those that have been replaced."""
    return [file for each in store.objects(store.uri(folder(table, day))) if (file := LogFile.parse(table, each))]


def has_files(store: Store, table: str) -> bool:
    return bool(store.objects(store.uri(folder(table)), 1))


def current(files: Iterable[LogFile]) -> list[LogFile]:
    """Return the files that no other has replaced, by day and in the order of their writes."""
    kept = []
    ordered = sorted(files, key=lambda file: (file.day, file.first, -file.last, -file.version))
    for _, of_day in groupby(ordered, lambda file: file.day):
        covered = -1
        for file in of_day:
            if file.last > covered:
                kept.append(file)
                covered = file.last
    return kept
