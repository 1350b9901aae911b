"""The routes that take feedback and show it."""

import asyncio

from pydantic import JsonValue

from seatrial_common.contract.base import Record
from seatrial_common.contract.feedback import Battle, Thumbs, parse_feedback
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.process.http import HttpError
from seatrial_common.queries.feedback import feedback_at, read_rating
from seatrial_gateway.api.battles import Battles, ReportedBattle, reported_battles
from seatrial_gateway.api.chaiverse import Opinion
from seatrial_gateway.mesh.targets import answering_for
from seatrial_gateway.routing import Call, Operation

_PUBLISH_CONCURRENCY = 250


class Stored(Record):
    stored: int


class Opinions(Record):
    thumbs_up: int
    thumbs_down: int
    feedback: dict[str, Opinion]
    """The last 100, each under its `conversation_id`."""


async def give(call: Call) -> Stored:
    """Give a thumb with a comment. An admin may also report one battle, or up to 5,000 under `battles`."""
    body = await call.json()
    feedback = list[Battle | Thumbs]()
    if call.caller.is_app and not call.feedback_ids.is_own(body.get("feedback_id")):
        remedy = "Send the `feedback_id` that came with the reply."
        raise HttpError(403, "not_your_reply", "An app key may give feedback only on its own replies.", remedy)
    origin = call.feedback_ids.origin(body.get("feedback_id"))
    if origin or body.get("kind") == "thumbs":
        thumbs = parse(Thumbs, body | ({"submission_id": origin} if origin else {}))
        feedback.append(_resolve_alias(call, thumbs))
    else:
        feedback += reported_battles(call, body)
    for name in {
        it
        for each in feedback
        for it in ((each.winner, each.loser) if each.kind == "battle" else (each.submission_id,))
    }:
        # A reply may be judged after its model has left, and whoever may call an alias may judge what it points to.
        if origin is None and not (call.may_call(name) or _names_a_callable_alias(call, body)):
            await call.status_of(name)
    *first, last = feedback  # The last may close an import, so it must be stored last.
    for chunk in (
        *(first[start : start + _PUBLISH_CONCURRENCY] for start in range(0, len(first), _PUBLISH_CONCURRENCY)),
        [last],
    ):
        await asyncio.gather(*(call.gateway.bus.send(it.subject, it.model_dump(exclude_none=True)) for it in chunk))
    return Stored(stored=len(feedback))


def _names_a_callable_alias(call: Call, body: dict[str, JsonValue]) -> bool:
    name = body.get("submission_id")
    return isinstance(name, str) and name in call.gateway.view.aliases and call.may_call(name)


def _resolve_alias(call: Call, thumbs: Thumbs) -> Thumbs:
    """If the thumb names an alias, credit it to the submission that answers that user."""
    if (alias := call.gateway.view.aliases.get(thumbs.submission_id)) is None:
        return thumbs
    user = call.user or thumbs.user_id
    if alias.canary and alias.canary.steps and not user:
        raise InvalidInputError(f"feedback_id: {alias.name} has a canary, so a thumb needs the reply's, or a user_id")
    is_candidates = alias.canary and alias.canary.takes(user or "")
    submission_id = alias.serving[1] if is_candidates else answering_for(call.gateway.view, alias)
    return thumbs.model_copy(update={"submission_id": submission_id})


async def opinions(call: Call) -> Opinions:
    """Show a submission's thumbs and comments."""
    rating = await read_rating(call.gateway.bus, (await call.own_submission()).submission_id)
    found = []
    for seq in rating.recent_thumbs:
        if (message := await feedback_at(call.gateway.bus, seq)) and isinstance(
            it := parse_feedback(message.data), Thumbs
        ):
            found.append(Opinion.of(it, seq, message.time))
    recent = {opinion.conversation_id: opinion for opinion in found}
    return Opinions(thumbs_up=rating.thumbs_up, thumbs_down=rating.thumbs_down, feedback=recent)


OPERATIONS = [
    Operation("POST", "/feedback", give, Stored, ReportedBattle | Battles | Thumbs, for_apps=True),
    Operation("GET", "/feedback/{id}", opinions, Opinions),
]
