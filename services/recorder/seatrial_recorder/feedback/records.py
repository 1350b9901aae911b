"""Attaches feedback to the records of the requests that it is about."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from seatrial_common.contract.feedback_log import FeedbackRow
from seatrial_common.contract.request_log import RequestRow, time_of_request
from seatrial_log.filters import Filter
from seatrial_log.log import Log
from seatrial_recorder.feedback.messages import ARENA

_BALLOT_LIFETIME = timedelta(days=8)


async def with_request_records(log: Log, rows: Sequence[FeedbackRow]) -> list[tuple[FeedbackRow, bool]]:
    """Fill in each row from its request's record, and pair it with whether the log still lacks that record."""
    requests = await log.requests({it for row in rows if (it := row.request_id) and time_of_request(it)})
    battles = defaultdict[str | None, list[RequestRow]](list)
    if battle_ids := {it for row in rows if (it := _arena_id(row))}:
        wanted = Filter({"battle_id": battle_ids}, since=rows[0].time - _BALLOT_LIFETIME)
        async for record in log.scan(RequestRow, wanted):
            battles[record.battle_id].append(record)

    def attach(row: FeedbackRow) -> tuple[FeedbackRow, bool]:
        if battle_id := _arena_id(row):
            sides = {record.model: record for record in battles[battle_id] if record.status == 200}
            if not ((winner := sides.get(row.model)) and (loser := sides.get(row.loser))):
                return row, True
            return _with_record(row, winner).model_copy(update={"loser_request_id": loser.id}), False
        if record := requests.get(row.request_id or ""):
            return _with_record(row, record), False
        return row, time_of_request(row.request_id or "") is not None

    return list(map(attach, rows))


def _arena_id(row: FeedbackRow) -> str | None:
    return row.battle_id.removeprefix(ARENA) if row.battle_id and row.battle_id.startswith(ARENA) else None


def _with_record(row: FeedbackRow, record: RequestRow) -> FeedbackRow:
    """Copy a request's alias, user and expiry to its feedback. They expire together, as a comment may quote it."""
    has_text = any(getattr(row, name) for name in row.CONTENT)
    known = {
        "request_id": record.id,
        "alias": record.alias,
        "user": row.user or record.user,
        "user_from_record": not row.user,
        "expires_at": record.expires_at if has_text and record.request else None,
    }
    return row.model_copy(update=known)
