"""The routes that start backtests, and show their reports and the replies that differ."""

import secrets

from pydantic import Field

from seatrial_common.contract.backtest_replies import BacktestReplyRow
from seatrial_common.contract.backtests import (
    Backtest,
    BacktestGate,
    BacktestRequest,
    ComparedReplies,
    ComparedReply,
)
from seatrial_common.contract.base import Record, now
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.process.http import HttpError
from seatrial_common.queries.aliases import alias_named, unknown_alias
from seatrial_common.queries.backtests import current_state, read_backtest, unknown_backtest
from seatrial_common.queries.policy import stored_policy
from seatrial_common.records.backtests import BacktestRequested
from seatrial_gateway.routing import Operation, RequestContext
from seatrial_gateway.traffic import readable_aliases, require_reader
from seatrial_log.feedback import feedback_for
from seatrial_log.filters import Filter

_LISTED = 100
_MAX_OPEN = 4
"""The backtests that one developer may have waiting or running."""
_WORST_FIRST = "list_position(['failed', 'worse', 'not_compared', 'better', 'equal'], outcome), id"


class RepliesQuery(Record):
    candidate: str | None = None
    """Only this candidate's replies."""
    offset: int = Field(default=0, ge=0, le=100_000)
    limit: int = Field(default=20, ge=1, le=100)


async def start(context: RequestContext) -> Backtest:
    """Start a backtest. The caller must be allowed to read the alias's traffic, and to call each candidate."""
    bus = context.gateway.bus
    request = parse(BacktestRequest, await context.json())
    await require_reader(context, request.alias)
    if (alias := await alias_named(bus, request.alias)) is None:
        raise unknown_alias(request.alias)
    for candidate in request.candidates:
        await context.require_callable(candidate)
        if await context.alias(candidate) or (await context.route_to(candidate)).status.kind == "blend":
            raise InvalidInputError(f"candidates: {candidate} is an alias or a blend; name the models behind it")
    context.gateway.router.limits.require_budget(context.caller.key)
    if not context.caller.admin:
        await _require_room(context)
    gate = (await stored_policy(bus)).backtests.get(alias.name, BacktestGate())
    margin = gate.margin if request.margin is None else request.margin
    fields = {"id": f"bt-{secrets.token_hex(8)}", "incumbent": alias.submission_id, "by": context.caller.name}
    return (await bus.append_once(BacktestRequested(**vars(request) | fields | {"margin": margin}, until=now()))).event


async def backtests(context: RequestContext) -> list[Backtest]:
    """List the last 100 backtests that the caller may read, newest first."""
    aliases = await readable_aliases(context)
    shown = [
        it for it in await _newest_first(context) if (aliases is None or it.alias in aliases) and _may_see(context, it)
    ]
    return [await current_state(context.gateway.bus, each) for each in shown[:_LISTED]]


async def backtest(context: RequestContext) -> Backtest:
    """Show a backtest's progress, or its report once its `status` is `done`."""
    found = await read_backtest(context.gateway.bus, context.path_id)
    await require_reader(context, found.alias)
    if not _may_see(context, found):
        raise unknown_backtest(found.id)
    return found


async def replies(context: RequestContext) -> ComparedReplies:
    """List the candidates' replies that differ from the recorded ones, the worst first."""
    found, query, log = await backtest(context), context.query(RepliesQuery), context.gateway.log
    chosen = {"backtest_id": found.id, "candidate": query.candidate or found.candidates}
    wanted = Filter(chosen, since=found.since, until=found.until)
    ranked = await log.query(BacktestReplyRow, wanted, ["id", "outcome"], f"SELECT id FROM log ORDER BY {_WORST_FIRST}")
    ids = [each["id"] for each in ranked[query.offset : query.offset + query.limit]]
    on_page = Filter({"id": ids}, since=found.since, until=found.until)
    rows = sorted([row async for row in log.scan(BacktestReplyRow, on_page)], key=lambda row: ids.index(row.id))
    requests = await log.requests({row.request_id for row in rows})
    feedback = await feedback_for(log, requests.keys())
    shown = []
    for row in rows:
        fields = row.model_dump(include={"request_id", "candidate", "outcome"})
        if (recorded := requests.get(row.request_id)) and recorded.request:
            fields |= {
                "request": recorded.request,
                "recorded": recorded.reply,
                **row.model_dump(include={*row.CONTENT}),
            }
            fields["correction"] = feedback[recorded.id].correction if recorded.id in feedback else None
        shown.append(ComparedReply(**fields))
    return ComparedReplies(total=len(ranked), replies=shown)


def _may_see(context: RequestContext, found: Backtest) -> bool:
    """Return whether the caller asked for the backtest, or may call all of its candidates."""
    return context.caller.admin or found.by == context.caller.name or all(map(context.may_call, found.candidates))


async def _newest_first(context: RequestContext) -> list[BacktestRequested]:
    return sorted(await context.gateway.bus.latest(BacktestRequested), key=lambda each: each.until, reverse=True)


async def _require_room(context: RequestContext) -> None:
    own = [each for each in await _newest_first(context) if each.by == context.caller.name][:_LISTED]
    if sum([not (await current_state(context.gateway.bus, each)).has_ended for each in own]) >= _MAX_OPEN:
        message = f"A developer may have {_MAX_OPEN} backtests under way."
        raise HttpError(409, "too_many_backtests", message, "Wait for one to end.")


OPERATIONS = [
    Operation("POST", "/backtests", start, Backtest, BacktestRequest),
    Operation("GET", "/backtests", backtests, list[Backtest]),
    Operation("GET", "/backtests/{id}", backtest, Backtest),
    Operation("GET", "/backtests/{id}/replies", replies, ComparedReplies, query=RepliesQuery),
]
