"""Works out which reply a thumb is about, and whether the caller may rate it."""

import asyncio
from datetime import timedelta

from pydantic import JsonValue

from seatrial_common.contract.base import now
from seatrial_common.contract.feedback import Thumbs
from seatrial_common.contract.feedback_log import request_id_in
from seatrial_common.contract.inbound import InvalidInputError, check_size, parse
from seatrial_common.contract.request_log import RequestRow, stored_name, time_of_request
from seatrial_common.messaging.bus import encode
from seatrial_common.process.http import HttpError
from seatrial_gateway.feedback_ids import FeedbackIds
from seatrial_gateway.mesh.targets import answering_for
from seatrial_gateway.routing import RequestContext
from seatrial_gateway.traffic import require_reader

_RECENT = timedelta(minutes=15)
"""The record of a request that arrived so recently may still be on its way to the log."""
_RECORD_TRIES = 40
_RECORD_PAUSE_SECONDS = 0.5


def is_thumb(body: dict[str, JsonValue]) -> bool:
    return body.get("kind") == "thumbs" or not body.keys().isdisjoint({"feedback_id", "request_id"})


async def read_thumb(context: RequestContext, body: dict[str, JsonValue]) -> Thumbs:
    """Return the thumb as it is to be published. It names its reply by a feedback id or a request id, or a model."""
    defaults: dict[str, JsonValue] = {"thumbs_up": False} if "correction" in body else {}
    body = defaults | ({"user_id": stored_name(context.user)} if context.user else {}) | body | {"alias": None}
    feedback_id = body.get("feedback_id")
    if origin := context.feedback_ids.origin(feedback_id):  # A reply may be rated after its model has left.
        if context.caller.is_app and not context.feedback_ids.is_own(feedback_id):
            raise not_own_reply()
        thumbs = parse(Thumbs, body | {"submission_id": origin, "request_id": request_id_in(str(feedback_id))})
    elif "request_id" in body or time_of_request(str(feedback_id)):
        thumbs = await _on_request(context, parse(Thumbs, body | {"submission_id": "unknown"}))
    elif context.caller.is_app:
        raise not_own_reply()
    elif feedback_id and ("submission_id" not in body or request_id_in(str(feedback_id))):
        raise InvalidInputError("feedback_id: no reply came with it; an id of your own needs a submission_id too")
    else:
        thumbs = await _on_name(context, parse(Thumbs, body))
    check_size(encode(thumbs.model_dump(exclude_none=True)))  # The ratings would pass over a larger one.
    return thumbs


def not_own_reply() -> HttpError:
    remedy = "Send the `feedback_id` or the `request_id` that came with the reply."
    return HttpError(403, "not_your_reply", "An app key may give feedback only on its own replies.", remedy)


async def _on_request(context: RequestContext, thumbs: Thumbs) -> Thumbs:
    """Fill the thumb in from its record. It gets the reply's feedback id, so either id changes the same thumb."""
    record = await _record(context, thumbs.request_id or thumbs.feedback_id or "")
    if record.key != context.caller.name:
        if context.caller.is_app:
            raise not_own_reply()
        await require_reader(context, record.alias)
    if record.model is None or not (record.status == 200 or record.completion_tokens):
        raise HttpError(409, "no_reply", f"That request ended with the status {record.status}, and has no reply.")
    feedback_id = FeedbackIds(context.gateway.digest_secret, record.key).new(record.model, record.id)
    return thumbs.model_copy(
        update={"submission_id": record.model, "request_id": record.id, "feedback_id": feedback_id}
    )


async def _record(context: RequestContext, request_id: str) -> RequestRow:
    if (time := time_of_request(request_id)) is None:
        raise InvalidInputError("request_id: should be the X-Request-Id of a reply")
    for attempt in range(_RECORD_TRIES if abs(now() - time) < _RECENT else 1):
        await asyncio.sleep(_RECORD_PAUSE_SECONDS if attempt else 0)
        if record := (await context.gateway.log.requests([request_id])).get(request_id):
            return record
    remedy = "Check that the recorder runs, or send the reply's `feedback_id`, which needs no record."
    raise HttpError(404, "unknown_request", "The request log has no record with that id.", remedy)


async def _on_name(context: RequestContext, thumbs: Thumbs) -> Thumbs:
    """Check a thumb that names a model. If it names an alias, credit it to the submission that answers that user."""
    name = thumbs.submission_id
    if alias := context.gateway.view.aliases.get(name):
        user = context.user or thumbs.user_id
        if alias.canary and alias.canary.steps and not user:
            raise InvalidInputError(f"feedback_id: {name} has a canary, so a thumb needs the reply's, or a user_id")
        is_candidates = alias.canary and alias.canary.takes(user or "")
        submission_id = alias.serving[1] if is_candidates else answering_for(context.gateway.view, alias)
        thumbs = thumbs.model_copy(update={"submission_id": submission_id, "alias": name})
    # Whoever may call an alias may rate what it points to.
    if not (context.may_call(name) or context.may_call(thumbs.submission_id)):
        await context.status_of(thumbs.submission_id)
    return thumbs
