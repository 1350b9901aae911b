"""Reads the feedback that counts: the last thumb on each reply, and the first vote in each battle."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from seatrial_common.contract.feedback_log import FeedbackRow
from seatrial_common.contract.request_log import time_of_request
from seatrial_log.filters import Filter
from seatrial_log.log import Log

_COLUMNS = ("id", "time", "seq", "model", "feedback_id", "thumbs_up")
_LAST_THUMBS = """(
    SELECT * FROM log QUALIFY row_number() OVER (PARTITION BY model, coalesce(feedback_id, id) ORDER BY id DESC) = 1
)"""
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class ThumbsPage:
    rows: list[FeedbackRow]
    """Newest first."""
    has_more: bool
    thumbs_up: int
    thumbs_down: int
    """The counts over all pages."""


async def feedback_for(log: Log, request_ids: Collection[str]) -> dict[str, FeedbackRow]:
    """Return the last thumb on each of these requests that has one, with its comment and its correction."""
    found = dict[str, FeedbackRow]()
    for row in await _rows_about(log, "thumbs", "request_id", request_ids):
        found.setdefault(row.request_id or "", row)
    return found


async def votes_for(log: Log, request_ids: Collection[str]) -> dict[str, str]:
    """Return how each of these sides of arena battles fared in its first vote: `won`, `lost`, `tie` or `both_bad`."""
    return {
        getattr(row, column): result if row.outcome == "win" else row.outcome or result
        for column, result in (("request_id", "won"), ("loser_request_id", "lost"))
        for row in await _rows_about(log, "battle", column, request_ids)
    }


async def _rows_about(log: Log, kind: str, column: str, request_ids: Collection[str]) -> list[FeedbackRow]:
    """Return the feedback of one kind that names any of these requests in a column, newest first."""
    if not (times := [time for each in request_ids if (time := time_of_request(each))]):
        return []
    wanted = Filter({"kind": kind, column: list(request_ids)}, since=min(times) - _CLOCK_SKEW)
    return [row async for row in log.scan(FeedbackRow, wanted)]


async def requests_with_votes(log: Log, since: datetime | None = None) -> set[str]:
    """Return the ids of both sides of each arena battle that has a vote."""
    sides = ("request_id", "loser_request_id")
    wanted = Filter({"kind": "battle"}, present=sides, since=since)
    return {each[side] for each in await log.query(FeedbackRow, wanted, sides, "SELECT * FROM log") for side in sides}


async def thumbs_page(log: Log, wanted: Filter, limit: int, before: int | None = None) -> ThumbsPage:
    """Return the wanted thumbs that have not been changed since, from below the sequence `before`."""
    wanted = replace(wanted, equal={**wanted.equal, "kind": "thumbs"})
    is_older = "true" if before is None else f"seq < {before:d}"
    query = f"""SELECT count(*) FILTER (thumbs_up) AS up, count(*) FILTER (NOT thumbs_up) AS down,
        max_by(id, seq, {limit + 1:d}) FILTER ({is_older}) AS ids FROM {_LAST_THUMBS}"""
    (found,) = await log.query(FeedbackRow, wanted, _COLUMNS, query)
    ids = found["ids"] or []
    rows = [row async for row in log.scan(FeedbackRow, Filter({"id": ids[:limit]}))] if ids else []
    return ThumbsPage(sorted(rows, key=lambda row: -row.seq), len(ids) > limit, found["up"], found["down"])


async def requests_with_feedback(
    log: Log, which: Literal["up", "down", "corrected", "any"], since: datetime | None = None
) -> set[str]:
    """Return the ids of the requests whose last thumb is of that kind."""
    wanted = Filter({"kind": "thumbs"}, present=["request_id"], since=since)
    condition = {"up": "thumbs_up", "down": "NOT thumbs_up", "corrected": "correction IS NOT NULL", "any": "true"}
    columns = (*_COLUMNS, "request_id", *(["correction"] if which == "corrected" else []))
    query = f"SELECT request_id FROM {_LAST_THUMBS} WHERE {condition[which]}"
    return {each["request_id"] for each in await log.query(FeedbackRow, wanted, columns, query)}
