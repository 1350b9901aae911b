"""Sums the usage that the gateways and the deployer have stored."""

import csv
import io
import re
from datetime import UTC, datetime, timedelta

from seatrial_common.contract.usage import Amounts, Grouping, UsageQuery, UsageReport, UsageRow
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.usage import UsageSheet

COLUMNS: dict[Grouping, str] = {
    "submission": "submission_id",
    "alias": "alias",
    "developer": "developer_uid",
    "caller": "caller",
    "day": "day",
}

_HOUR = timedelta(hours=1)


async def read_usage(bus: Bus, query: UsageQuery, developer: str | None = None) -> UsageReport:
    """Sum the usage in the query's period and groups. With `developer`, count only that developer's submissions."""
    since = _hour_of(query.since)
    until = _hour_of(query.until - timedelta.resolution) + _HOUR
    columns = [COLUMNS[each] for each in query.by]
    groups = dict[tuple[str | None, ...], UsageRow]()
    total = Amounts()
    for days in range((until.date() - since.date()).days + 1):
        day = since.date() + timedelta(days)
        # A sheet that is replaced meanwhile comes twice.
        sheets = {it.event.subject: it.event async for it in bus.history(UsageSheet, day=day)}
        for sheet in sheets.values():
            in_period = since <= datetime(day.year, day.month, day.day, sheet.hour, tzinfo=UTC) < until
            for row in (each for each in sheet.rows if in_period and developer in (None, each.developer_uid)):
                key = tuple(sheet.day if column == "day" else getattr(row, column) for column in columns)
                if key not in groups:
                    groups[key] = UsageRow.model_validate(dict(zip(columns, key, strict=True)))
                groups[key].add(row)
                total.add(row)
    rows = [groups[key] for key in sorted(groups, key=lambda key: [name or "" for name in key])]
    return UsageReport(since=since, until=until, by=query.by, total=total, rows=rows)


def as_csv(report: UsageReport) -> str:
    columns = [*(COLUMNS[each] for each in report.by), *Amounts.model_fields]
    file = io.StringIO()
    csv.writer(file).writerows([columns, *([_cell(getattr(row, it)) for it in columns] for row in report.rows)])
    return file.getvalue()


def _cell(value: object) -> object:
    """Format a value for CSV, with a `'` before any text that a spreadsheet would run as a formula.

    That includes text after a semicolon, a tab or a line break, where some spreadsheets begin a new cell.
    """
    if not isinstance(value, str):
        return round(value, 6) if isinstance(value, float) else value
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])", r"\1'", value)


def _hour_of(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
