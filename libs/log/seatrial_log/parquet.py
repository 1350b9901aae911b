"""Writes one Parquet file, and reads only the needed parts of one from the bucket."""

import io
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from seatrial_common.contract.request_log import Row
from seatrial_common.storage.store import Store
from seatrial_log.columns import schema_of, with_schema
from seatrial_log.files import LogFile
from seatrial_log.filters import Filter

_ROW_GROUP_BYTES = 2 * 2**20
_CHUNK_BYTES = 8 * 2**20
"""How much of a file a query has decoded at once."""
_SMALL_FILE_BYTES = 2**17
"""A file of this size is read whole. Of a larger one, this much from the end nearly always holds the footer."""


def encode(kind: type[Row], table: pa.Table) -> bytes:
    """Return the rows as a Parquet file, sorted by user, so that one user's rows are in few row groups."""
    order = pc.sort_indices(table, [("user", "ascending"), ("time", "ascending")])
    plain = [name for name in table.column_names if name not in kind.CONTENT]
    rows_per_group = max(1, len(table) * _ROW_GROUP_BYTES // table.nbytes)
    data = io.BytesIO()
    # Statistics would copy content into the footer, which readers cache.
    options = {"compression": "zstd", "use_dictionary": plain, "write_statistics": plain}
    with pq.ParquetWriter(data, table.schema, **options) as writer:
        for start in range(0, len(table), rows_per_group):
            writer.write_table(table.take(order[start : start + rows_per_group]))
    return data.getvalue()


class _RemoteFile(io.RawIOBase):
    """An object in the bucket as a file. The range that was fetched last stays in memory."""

    def __init__(self, store: Store, file: LogFile) -> None:
        self._store = store
        self._file = file
        self._position = self._start = 0
        self.data = b""

    def fetch(self, start: int, stop: int) -> None:
        if not self._start <= start <= stop <= self._start + len(self.data):
            self._start, self.data = start, self._store.read(self._store.uri(self._file.key), start, stop)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._file.size if size < 0 else min(start + size, self._file.size)
        self.fetch(start, self._position)
        return self.data[start - self._start : self._position - self._start]


@lru_cache(maxsize=512)
def _footer(store: Store, file: LogFile) -> bytes:
    """Return a file's footer. It is cached as bytes, which take a tenth of the memory that the parsed form does."""
    remote = _RemoteFile(store, file)
    remote.fetch(file.size - _SMALL_FILE_BYTES, file.size)
    remote.seek(-8, io.SEEK_END)
    remote.seek(-8 - int.from_bytes(remote.read(4), "little"), io.SEEK_END)
    return remote.read()


class ParquetObject:
    """One of a table's files. It raises the store's `object_missing` once another file has replaced it.

    A request to the bucket costs more than its bytes do, so all the row groups that a call needs come with one.
    """

    def __init__(self, store: Store, kind: type[Row], file: LogFile) -> None:
        self._schema = schema_of(kind)
        self._remote = _RemoteFile(store, file)
        if file.size <= _SMALL_FILE_BYTES:
            self._remote.fetch(0, file.size)
        footer = self._remote.data or _footer(store, file)
        self._metadata = pq.read_metadata(pa.BufferReader(footer))
        self._parquet = pq.ParquetFile(self._remote, metadata=self._metadata, pre_buffer=False)
        self._names: list[str] = self._metadata.schema.names
        self.mean_row_bytes: int = file.raw_bytes // self._metadata.num_rows

    @property
    def fetched_bytes(self) -> int:
        return len(self._remote.data)

    def release(self) -> None:
        """Drop the bytes that were fetched. A later call fetches them again."""
        self._remote.data = b""

    def candidates(self, wanted: Filter, columns: Collection[str]) -> Iterator[pa.Table]:
        """Yield columns of the row groups whose statistics allow a wanted row, with each `_row_group` and `_row`."""
        choices = wanted.choices()
        numbers = [
            number
            for number in range(self._metadata.num_row_groups)
            if all(self._may_have(number, name, values) for name, values in choices.items())
            and (wanted.expired_by is None or self._may_expire(number, wanted))
        ]
        parts, size = [], 0
        for number, part in self.read(numbers, columns):
            part = part.append_column("_row_group", pa.repeat(number, len(part)))
            parts.append(part.append_column("_row", pa.arange(0, len(part))))
            if (size := size + part.nbytes) >= _CHUNK_BYTES or number == numbers[-1]:
                yield pa.concat_tables(parts)
                parts, size = [], 0

    def read(self, row_groups: Sequence[int], columns: Collection[str] | None = None) -> Iterator[tuple[int, pa.Table]]:
        """Yield some columns, or all, of each of these row groups, whose numbers must rise."""
        if not row_groups:
            return
        schema = pa.schema([each for each in self._schema if columns is None or each.name in columns])
        names = [name for name in self._names if name in schema.names]
        first, last = self._chunk(row_groups[0], self._names[0]), self._chunk(row_groups[-1], self._names[-1])
        self._remote.fetch(_start_of(first), _start_of(last) + last.total_compressed_size)
        for number in row_groups:
            yield number, with_schema(self._parquet.read_row_group(number, names, use_threads=False), schema)

    def read_all(self) -> pa.Table:
        return pa.concat_tables(part for _, part in self.read(range(self._metadata.num_row_groups)))

    def _chunk(self, row_group: int, name: str) -> pq.ColumnChunkMetaData:
        return self._metadata.row_group(row_group).column(self._names.index(name))

    def _may_have(self, row_group: int, name: str, values: list[Any]) -> bool:
        if name not in self._names:
            return False
        if (known := self._chunk(row_group, name).statistics) is None or not known.has_min_max:
            return known is None or known.num_values > 0
        least, most = known.min, known.max
        return any(type(value) is not type(least) or least <= value <= most for value in values)

    def _may_expire(self, row_group: int, wanted: Filter) -> bool:
        known = self._chunk(row_group, "expires_at").statistics
        return bool(known and known.has_min_max and known.min <= wanted.expired_by)


def _start_of(chunk: pq.ColumnChunkMetaData) -> int:
    return int(chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset)
