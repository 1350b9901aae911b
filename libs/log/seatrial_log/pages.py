"""A page of rows, newest first, and the cursor from which the next one goes on."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Generic

from seatrial_common.contract.request_log import Row, RowT
from seatrial_log.filters import microseconds


@dataclass(frozen=True)
class Page(Generic[RowT]):
    rows: list[RowT]
    next: str | None
    """The cursor of the next page, or None if this is the last."""


def cursor_of(row: Row) -> str:
    """Return a text that sorts as the rows do: by time, and then by id."""
    return f"{microseconds(row.time):017d}-{row.id}"


def time_of_cursor(cursor: str) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(cursor.partition("-")[0]))
