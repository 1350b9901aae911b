"""Selects rows of a table. A filter gives its conditions as SQL, and rules out files by their times."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Self

from seatrial_common.contract.request_log import Row, stored_name, time_of_request

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_JSON_KEY = r'[{,]"\w+":'


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


@dataclass(frozen=True)
class Filter:
    """Conditions that a row must all meet."""

    equal: Mapping[str, object] = field(default_factory=dict)
    """The value of each of these columns. A list, set or tuple stands for any of its values."""
    present: Collection[str] = ()
    """Columns that are not null. `("request", "reply")` selects the requests whose content was recorded."""
    since: datetime | None = None
    until: datetime | None = None
    """Only rows before this time."""
    text: str | None = None
    """Text that the content has, in upper or lower case."""
    expired_by: datetime | None = None
    """Only rows whose `expires_at` is not after this time."""
    sql: str = "true"
    """One more condition, in DuckDB's SQL. It must not be built from what a user sent."""
    sql_columns: Collection[str] = ()
    """The columns that `sql` reads."""
    sql_values: Mapping[str, object] = field(default_factory=dict, repr=False)
    """The values of the parameters in `sql`."""

    def of_requests(self, ids: Collection[str]) -> Self:
        """Narrow the filter to the requests with these ids, and to the time in which they arrived."""
        times = [time for each in ids if (time := time_of_request(each))] or [_EPOCH]
        since, until = min(times), max(times) + timedelta(milliseconds=1)
        return replace(
            self,
            equal={**self.equal, "id": list(ids)},
            since=max(since, self.since or since),
            until=min(until, self.until or until),
        )

    def choices(self) -> dict[str, list[object]]:
        """Return the values that each column of `equal` may have."""
        choices = dict[str, list[object]]()
        for column, given in self.equal.items():
            values = given if isinstance(given, list | set | frozenset | tuple) else [given]
            choices[column] = [stored_name(each) if isinstance(each, str) else each for each in values]
        return choices

    def columns(self, kind: type[Row]) -> set[str]:
        content = kind.CONTENT if self.text else ()
        return {"id", "time", "expires_at", *self.equal, *self.present, *self.sql_columns, *content}

    def where(self, kind: type[Row]) -> tuple[str, dict[str, object]]:
        """Return the conditions in SQL, with the values of their parameters."""
        conditions = [f"({self.sql})", *(f'"{column}" IS NOT NULL' for column in self.present)]
        values = dict(self.sql_values)
        for column, choices in self.choices().items():
            conditions.append(f'"{column}" IN (SELECT unnest($any_{column}))' if choices else "false")
            values |= {f"any_{column}": choices} if choices else {}
        times = {"since": "epoch_us(time) >=", "until": "epoch_us(time) <", "expired_by": "epoch_us(expires_at) <="}
        for name, comparison in times.items():
            if time := getattr(self, name):
                conditions.append(f"{comparison} ${name}")
                values[name] = microseconds(time)
        if self.text:
            conditions.append("({})".format(" OR ".join(map(_has_text, kind.CONTENT))))
            text = self.text.encode(errors="replace").decode()
            values |= {"text": text, "escaped": json.dumps(text, ensure_ascii=False)[1:-1]}
        return " AND ".join(conditions), values

    def may_be_between(self, earliest: int, latest: int) -> bool:
        """Return whether a wanted row may lie between these times, which are in microseconds and inclusive."""
        too_early = self.since is not None and latest < microseconds(self.since)
        return not too_early and (self.until is None or earliest < microseconds(self.until))


def _has_text(column: str) -> str:
    """Return the SQL that finds text in a column, but not in the keys of its JSON, which every row has."""

    def found_in(value: str) -> str:
        return f"(contains(lower({value}), lower($text)) OR contains(lower({value}), lower($escaped)))"

    without_keys = f"""regexp_replace("{column}", '{_JSON_KEY}', '', 'g')"""
    return "CASE WHEN {} THEN {} ELSE false END".format(found_in(f'"{column}"'), found_in(without_keys))
