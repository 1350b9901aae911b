"""Converts rows to Arrow's columns and back."""

from collections.abc import Sequence
from functools import cache

import pyarrow as pa
from pydantic_core import from_json, to_json

from seatrial_common.contract.request_log import Row, RowT

_TYPES = {
    "string": pa.string(),
    "date-time": pa.timestamp("us", "UTC"),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
}


@cache
def _plain_types(kind: type[Row]) -> dict[str, pa.DataType]:
    """Return the type of each field that is stored as it is. The others are stored as JSON."""
    types = {}
    for name, schema in kind.model_json_schema(by_alias=False)["properties"].items():
        options = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
        if len(options) == 1 and (plain := _TYPES.get(options[0].get("format")) or _TYPES.get(options[0].get("type"))):
            types[name] = plain
    return types


@cache
def schema_of(kind: type[Row]) -> pa.Schema:
    return pa.schema([(name, _plain_types(kind).get(name, pa.string())) for name in kind.model_fields])


def to_arrow(kind: type[RowT], rows: Sequence[RowT]) -> pa.Table:
    columns = {name: [getattr(row, name) for row in rows] for name in kind.model_fields}
    for name in columns.keys() - _plain_types(kind):
        columns[name] = [None if value is None else to_json(value) for value in columns[name]]
    return pa.table(columns, schema_of(kind))


def to_rows(kind: type[RowT], table: pa.Table) -> list[RowT]:
    plain = _plain_types(kind)

    def fields(stored: dict[str, str | None]) -> dict[str, object]:
        """Leave out a null that the field's default stands for, as in a file that is older than the field."""
        return {
            name: value if name in plain or value is None else from_json(value)
            for name, value in stored.items()
            if value is not None or kind.model_fields[name].is_required()
        }

    return [kind.model_validate(fields(each)) for each in table.to_pylist()]


def with_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return exactly the schema's columns. One that the table lacks is null."""
    columns = [table[it.name] if it.name in table.column_names else pa.nulls(len(table), it.type) for it in schema]
    return pa.table(columns, schema=schema)
