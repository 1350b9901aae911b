"""Writes one Parquet file, and reads only the needed parts of one from the bucket."""

import io
from collections.abc import Collection
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from seatrial_common.contract.request_log import Row
from seatrial_common.storage.store import Store
from seatrial_log.columns import schema_of, with_schema
from seatrial_log.files import LogFile
from seatrial_log.filters import Filter

_ROW_GROUP_BYTES = 2 * 2**20
_FOOTER_BYTES = 2**16
"""pyarrow's first read of a file takes this much from its end."""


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
    """An object in the bucket as a file. One range of it at a time is in memory."""

    def __init__(self, store: Store, file: LogFile) -> None:
        self._store = store
        self._file = file
        self._position = self._start = 0
        self._data = b""

    def fetch(self, start: int, stop: int) -> None:
        if not self._start <= start <= stop <= self._start + len(self._data):
            self._start, self._data = start, self._store.read(self._store.uri(self._file.key), start, stop)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._file.size if size < 0 else min(start + size, self._file.size)
        self.fetch(start, self._position)
        return self._data[start - self._start : self._position - self._start]


@lru_cache(maxsize=256)
def _footer(store: Store, file: LogFile) -> pq.FileMetaData:
    return pq.read_metadata(_RemoteFile(store, file))


class ParquetObject:
    """One of a table's files. It raises the store's `object_missing` once another file has replaced it."""

    def __init__(self, store: Store, kind: type[Row], file: LogFile) -> None:
        self._schema = schema_of(kind)
        self._remote = _RemoteFile(store, file)
        if file.size <= _FOOTER_BYTES:
            self._remote.fetch(0, file.size)
        footer = _footer(store, file) if file.size > _FOOTER_BYTES else None
        self._parquet = pq.ParquetFile(self._remote, metadata=footer, pre_buffer=False)
        self._names: list[str] = self._parquet.metadata.schema.names
        self.rows: int = self._parquet.metadata.num_rows

    def candidates(self, wanted: Filter, columns: Collection[str]) -> pa.Table | None:
        """Read columns from the row groups whose statistics allow a wanted row, with each `_row_group` and `_row`."""
        choices = wanted.choices()
        parts = []
        for number in range(self._parquet.num_row_groups):
            may_match = all(self._may_have(number, name, values) for name, values in choices.items())
            if may_match and (wanted.expired_by is None or self._may_expire(number, wanted)):
                part = self.read(number, columns)
                part = part.append_column("_row_group", pa.repeat(number, len(part)))
                parts.append(part.append_column("_row", pa.arange(0, len(part))))
        return pa.concat_tables(parts) if parts else None

    def read(self, row_group: int, columns: Collection[str] | None = None) -> pa.Table:
        """Read some columns of a row group, or all, with one request."""
        schema = pa.schema([each for each in self._schema if columns is None or each.name in columns])
        names = [name for name in self._names if name in schema.names]
        chunks = [self._chunk(row_group, name) for name in names]
        starts = [it.dictionary_page_offset if it.has_dictionary_page else it.data_page_offset for it in chunks]
        self._remote.fetch(starts[0], starts[-1] + chunks[-1].total_compressed_size)
        return with_schema(self._parquet.read_row_group(row_group, names, use_threads=False), schema)

    def read_all(self) -> pa.Table:
        return pa.concat_tables(map(self.read, range(self._parquet.num_row_groups)))

    def _chunk(self, row_group: int, name: str) -> pq.ColumnChunkMetaData:
        return self._parquet.metadata.row_group(row_group).column(self._names.index(name))

    def _may_have(self, row_group: int, name: str, values: list[object]) -> bool:
        if name not in self._names:
            return False
        if (known := self._chunk(row_group, name).statistics) is None or not known.has_min_max:
            return known is None or known.num_values > 0
        least, most = known.min, known.max
        return any(type(value) is not type(least) or least <= value <= most for value in values)

    def _may_expire(self, row_group: int, wanted: Filter) -> bool:
        known = self._chunk(row_group, "expires_at").statistics
        return bool(known and known.has_min_max and known.min <= wanted.expired_by)
