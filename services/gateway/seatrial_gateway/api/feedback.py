"""The routes that take feedback and show it."""

import asyncio
import hmac
from collections.abc import Sequence

from pydantic import Field, JsonValue, PositiveInt

from seatrial_common.contract.aliases import is_alias_name
from seatrial_common.contract.base import Record
from seatrial_common.contract.erasure import name_digest, pseudonym
from seatrial_common.contract.feedback import Battle, Feedback, Rating, Thumbs, parse_feedback
from seatrial_common.contract.feedback_log import FeedbackRow, feedback_row_id
from seatrial_common.queries.aliases import alias_named
from seatrial_common.queries.feedback import feedback_at, read_rating
from seatrial_common.queries.submissions import unknown_submission
from seatrial_gateway.api.battles import Battles, ReportedBattle, reported_battles
from seatrial_gateway.api.chaiverse import Opinion
from seatrial_gateway.routing import Operation, RequestContext
from seatrial_gateway.thumbs import is_thumb, not_own_reply, read_thumb
from seatrial_gateway.traffic import require_reader
from seatrial_log.feedback import thumbs_page
from seatrial_log.filters import Filter

_PUBLISH_CONCURRENCY = 250


class Stored(Record):
    stored: int


class Opinions(Record):
    thumbs_up: int
    thumbs_down: int
    feedback: dict[str, Opinion]
    """One page of them, oldest first, each under its `conversation_id`. The header `Link` names the page before."""


class OpinionsQuery(Record):
    limit: int = Field(default=100, ge=1, le=1000)
    before: PositiveInt | None = Field(default=None, lt=2**63)
    """Only thumbs whose `seq` is lower."""


async def give_feedback(context: RequestContext) -> Stored:
    """Give a thumb with a comment or a correction. An admin may also report a battle, or 5,000 under `battles`."""
    body = await context.json()
    feedback = [await read_thumb(context, body)] if is_thumb(body) else await _checked_battles(context, body)
    *first, last = feedback  # The last may close an import, so it must be stored last.
    for chunk in (
        *(first[start : start + _PUBLISH_CONCURRENCY] for start in range(0, len(first), _PUBLISH_CONCURRENCY)),
        [last],
    ):
        await asyncio.gather(*(context.gateway.bus.send(it.subject, it.model_dump(exclude_none=True)) for it in chunk))
    return Stored(stored=len(feedback))


async def _checked_battles(context: RequestContext, body: dict[str, JsonValue]) -> Sequence[Battle | Thumbs]:
    if context.caller.is_app:
        raise not_own_reply()
    battles = reported_battles(context, body)
    for name in {side for each in battles for side in (each.winner, each.loser)}:
        if not context.may_call(name):
            await context.status_of(name)
    return battles


async def read_feedback(context: RequestContext) -> Opinions:
    """Show the thumbs, comments and corrections of a submission or an alias, a page at a time from the newest."""
    name, query = context.path_id, context.query(OpinionsQuery)
    if is_alias_name(name):
        await require_reader(context, name)
        page = await thumbs_page(context.gateway.log, Filter({"alias": name}), query.limit, query.before)
        if not (page.thumbs_up or page.thumbs_down or await alias_named(context.gateway.bus, name)):
            raise unknown_submission(name)
        up, down, has_more = page.thumbs_up, page.thumbs_down, page.has_more
        found = [_from_row(context, row, shows_user=True) for row in reversed(page.rows)]
    else:
        rating = await read_rating(context.gateway.bus, (await context.own_submission()).submission_id)
        up, down = rating.thumbs_up, rating.thumbs_down
        found, has_more = await _of_submission(context, rating, query)
    if has_more and found:
        context.link_next_page(before=found[0].seq)
    return Opinions(thumbs_up=up, thumbs_down=down, feedback={it.conversation_id: it for it in map(Opinion.of, found)})


async def _of_submission(context: RequestContext, rating: Rating, query: OpinionsQuery) -> tuple[list[Feedback], bool]:
    """Return a page, and whether there is one before it. The rating names the latest, which the log may still lack."""
    recent = [seq for seq in rating.recent_thumbs if query.before is None or seq < query.before]
    found = await _thumbs_at(context, recent[-query.limit :])
    has_older = rating.thumbs_up + rating.thumbs_down > len(rating.recent_thumbs)
    if len(recent) >= query.limit or not has_older:
        return found, has_older or len(recent) > query.limit
    wanted = Filter({"model": rating.submission_id})
    page = await thumbs_page(context.gateway.log, wanted, query.limit - len(recent), min(recent, default=query.before))
    return [*(_from_row(context, row) for row in reversed(page.rows)), *found], page.has_more


async def _thumbs_at(context: RequestContext, seqs: list[int]) -> list[Feedback]:
    """Read the thumbs at these sequences from the stream, or from the log if their text has been moved there."""
    found = dict[int, Feedback]()
    moved = []
    for seq in seqs:
        message = await feedback_at(context.gateway.bus, seq)
        if message and isinstance(thumbs := parse_feedback(message.data), Thumbs):
            found[seq] = Feedback(**vars(thumbs), seq=seq, time=message.time)
            moved += [feedback_row_id(seq, message.time)] if message.moved else []
    if moved:
        wanted = Filter({"id": moved}, since=min(each.time for each in found.values()))
        found |= {it.seq: _from_row(context, it) async for it in context.gateway.log.scan(FeedbackRow, wanted)}
    return list(found.values())


def _from_row(context: RequestContext, row: FeedbackRow, shows_user: bool = False) -> Feedback:
    """Convert a row. A name that only the request's record has is hidden, except from admins or with `shows_user`."""
    user = row.user
    if user and row.user_from_record and not (shows_user or context.caller.admin):
        # The digest is keyed, or a developer could find the name by trying each. An erasure does not change it.
        secret = context.gateway.digest_secret
        user = "anon-" + hmac.digest(secret, pseudonym(secret, name_digest(user)).encode(), "sha256").hex()[:32]
    is_text = row.correction and not row.correction.get("tool_calls")
    correction = row.correction["content"] if row.correction and is_text else row.correction
    fields = row.model_dump(exclude_none=True) | {"submission_id": row.model, "user_id": user, "correction": correction}
    return Feedback.as_published(fields)


OPERATIONS = [
    Operation("POST", "/feedback", give_feedback, Stored, ReportedBattle | Battles | Thumbs, for_apps=True),
    Operation("GET", "/feedback/{id}", read_feedback, Opinions, query=OpinionsQuery),
]
