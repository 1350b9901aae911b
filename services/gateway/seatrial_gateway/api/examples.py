"""The route that `seatrial export` reads: recorded requests, joined with their thumbs, corrections and votes."""

import re
from collections.abc import Collection
from dataclasses import replace

from seatrial_common.contract.aliases import is_alias_name
from seatrial_common.contract.examples import Example, ExamplePage, ExampleQuery
from seatrial_common.contract.feedback import Battle, parse_feedback
from seatrial_common.contract.feedback_log import FeedbackRow, example_id
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.request_log import CURSOR_PATTERN, RequestRow
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.aliases import read_alias_history
from seatrial_common.queries.feedback import feedback_at
from seatrial_common.queries.submissions import find_status
from seatrial_common.records.ratings import Voiding, Voidings
from seatrial_gateway.routing import Operation, RequestContext
from seatrial_gateway.traffic import require_reader
from seatrial_log.feedback import feedback_for, thumbs_page
from seatrial_log.filters import Filter
from seatrial_log.log import Log

_PAGE = 500
_CUT_OFF = ("length", "content_filter")


async def examples(context: RequestContext) -> ExamplePage:
    """Read recorded traffic with its feedback, in pages. The arena's battles are for admins."""
    query = context.query(ExampleQuery)
    bus, log = context.gateway.bus, context.gateway.log
    await require_reader(context, None if query.source == "battles" else query.name)
    if query.cursor and not re.fullmatch(
        r"[0-9]{1,18}" if query.source == "conversations" else CURSOR_PATTERN, query.cursor
    ):
        raise InvalidInputError("cursor: should be the `next` of the page before")
    equal, models = dict[str, object](), None
    if query.name and is_alias_name(query.name) and await find_status(bus, query.name) is None:
        equal["alias"] = query.name
        models = {each for move in await read_alias_history(bus, query.name) for each in move.serving}
    elif query.name:
        equal["model"] = (await context.status_of(query.name)).event.submission_id
        models = {query.name}
    if query.model:
        equal["model"], models = query.model, {query.model}
    wanted = Filter(equal, since=query.since, until=query.until)
    match query.source:
        case "requests":
            return await _requests(log, wanted, query.cursor)
        case "conversations":
            return await _conversations(log, wanted, int(query.cursor) if query.cursor else None)
        case "battles":
            return await _battles(bus, log, replace(wanted, equal={}), models, query.cursor)


async def _requests(log: Log, wanted: Filter, cursor: str | None) -> ExamplePage:
    answered = replace(wanted, equal={**wanted.equal, "status": 200}, present=("request", "reply"))
    page = await log.find(
        RequestRow, replace(answered, sql="battle_id IS NULL", sql_columns=["battle_id"]), _PAGE, cursor
    )
    thumbs = await feedback_for(log, [row.id for row in page.rows])
    found = [_with_thumb(example, thumbs.get(row.id)) for row in page.rows if (example := _example(row))]
    return ExamplePage(examples=found, next=page.next)


async def _conversations(log: Log, wanted: Filter, before: int | None) -> ExamplePage:
    """Return the thumbs that brought their own conversation, unless the request itself was recorded."""
    page = await thumbs_page(log, wanted, _PAGE, before)
    records = await log.requests([row.request_id for row in page.rows if row.request_id and row.conversation])
    found = []
    for row in page.rows:
        messages = [
            {"role": "user" if each.sender == "user" else "assistant", "content": each.message}
            for each in row.conversation or []
        ]
        if messages and messages[-1]["role"] == "assistant" and not _example(records.get(row.request_id or "")):
            request = {"messages": messages[:-1]}
            example = Example(id=example_id(row.id, row.request_id), user=row.user, request=request, reply=messages[-1])
            found.append(_with_thumb(example, row))
    return ExamplePage(examples=found, next=str(page.rows[-1].seq) if page.has_more else None)


async def _battles(
    bus: Bus, log: Log, wanted: Filter, models: Collection[str] | None, cursor: str | None
) -> ExamplePage:
    won = replace(wanted, equal={"kind": "battle", "outcome": "win"}, present=("request_id", "loser_request_id"))
    page = await log.find(FeedbackRow, won, _PAGE, cursor)
    voided = (await bus.get(Voidings) or Voidings()).voided
    votes = [
        vote
        for vote in page.rows
        if (models is None or vote.model in models or vote.loser in models) and not await _is_voided(bus, vote, voided)
    ]
    records = await log.requests([each for vote in votes for each in (vote.request_id, vote.loser_request_id) if each])
    found = []
    for vote in votes:
        winner, loser = (_example(records.get(each or "")) for each in (vote.request_id, vote.loser_request_id))
        if winner and loser:
            # The voter judged the replies as they were shown, so one that was cut off still counts.
            found.append(winner.model_copy(update={"beaten": loser.reply, "user": winner.user or vote.user}))
    return ExamplePage(examples=found, next=page.next)


async def _is_voided(bus: Bus, vote: FeedbackRow, voided: list[Voiding]) -> bool:
    published = await feedback_at(bus, vote.seq) if voided else None
    battle = parse_feedback(published.data) if published else None
    return isinstance(battle, Battle) and any(battle.cast_by and each.covers(battle.cast_by) for each in voided)


def _example(row: RequestRow | None) -> Example | None:
    """Return a record's example, or None if its content was not recorded, or has expired or been erased."""
    if not (row and row.request and row.reply):
        return None
    complete = row.finish_reason not in _CUT_OFF
    return Example(id=row.id, user=row.user, request=row.request, reply=row.reply, complete=complete)


def _with_thumb(example: Example, thumb: FeedbackRow | None) -> Example:
    return example.model_copy(update=thumb.model_dump(include={"thumbs_up", "correction"})) if thumb else example


OPERATIONS = [Operation("GET", "/examples", examples, ExamplePage, query=ExampleQuery)]
