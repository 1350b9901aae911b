"""The routes that submit a model or a blend. Each becomes the event that any other client would publish."""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

from pydantic import Field, JsonValue, SecretStr

from seatrial_common.commands import submissions
from seatrial_common.contract.api import RECEIPT_HEADER
from seatrial_common.contract.base import Record
from seatrial_common.contract.blends import Member
from seatrial_common.contract.cloudevents import unwrap
from seatrial_common.contract.events import Reason, Receipt, StatusChanged
from seatrial_common.contract.inbound import MAX_EVENT_BYTES, InvalidInputError, parse
from seatrial_common.contract.names import TOKEN_PATTERN, UPLOADED_TOKEN
from seatrial_common.contract.submission import Created, Labels
from seatrial_common.contract.visibility import Visibility
from seatrial_common.errors import SubmissionError
from seatrial_common.process.http import HttpError
from seatrial_common.queries.submissions import find_status
from seatrial_common.records.control import TokenUploaded
from seatrial_common.telemetry import tracing
from seatrial_gateway.refusals import refusal_of
from seatrial_gateway.routing import Operation, RequestContext

_RUNNING: set[asyncio.Task[Any]] = set()
"""Holds the tasks whose clients may have left, so that they are not garbage collected."""


class SubmitRequest(Created):
    hf_auth_token: SecretStr | None = None
    """A Hub token. It goes to the runtime's secret store, and is deleted after use."""
    platform: str | None = None
    """Chaiverse's. It is taken as `hardware` if it names a hardware profile, and otherwise ignored."""


class BlendRequest(Record):
    submissions: list[str | Member]
    model_name: str | None = None
    override: dict[str, JsonValue] = Field(default={})
    """Generation parameters: under a member's id for that member, and otherwise for all."""
    request_id: str | None = None
    developer_uid: str | None = None
    visibility: Visibility | None = None
    as_admin: bool = False
    labels: Labels = Field(default={})


class Submitted(Record):
    submission_id: str
    warning: Reason | None = Field(default=None, exclude_if=lambda warning: warning is None)
    """Set if its `request_id` came before with another body. The id is then the earlier submission's."""


async def submit(context: RequestContext) -> Submitted:
    """Submit a model. The body may also be the `data` of a structured CloudEvent."""
    body = dict(unwrap(await context.json(MAX_EVENT_BYTES)).keyed("request_id"))
    token = body.pop("hf_auth_token", "")
    platform = body.pop("platform", None)
    if not isinstance(token, str) or not re.fullmatch(TOKEN_PATTERN, token.strip() or "none"):
        raise InvalidInputError("hf_auth_token: should be one word")
    if body.get("hf_token_secret"):
        context.caller.require_admin("name a stored token; send your own in hf_auth_token")
    if isinstance(platform, str) and platform.lower() in context.gateway.settings.profiles:
        body.setdefault("hardware", platform)
    if parse(Created, body).provider:  # It is parsed here so that a token in a misspelt field never reaches the stream.
        context.gateway.router.limits.require_budget(context.caller.key)
    return await _run_to_completion(_publish(context, body, token.strip()))


async def submit_blend(context: RequestContext) -> Submitted:
    """Submit a blend of deployed models."""
    request = parse(BlendRequest, await context.json(MAX_EVENT_BYTES))
    members: list[Any] = [
        {"submission_id": it} if isinstance(it, str) else it.model_dump() for it in request.submissions
    ]
    ids = {member["submission_id"] for member in members}
    shared = {key: value for key, value in request.override.items() if key not in ids}
    for member in members:
        own = _params(request.override.get(member["submission_id"], {}))
        member["generation_params"] = _params(shared) | own | (member.get("generation_params") or {}) or None
    return await _publish(context, {**request.model_dump(exclude={"submissions", "override"}), "members": members})


def _params(override: JsonValue) -> dict[str, JsonValue]:
    if not isinstance(override, dict) or not isinstance(nested := override.get("generation_params", {}), dict):
        raise InvalidInputError("override: should hold objects of generation parameters")
    return {key: value for key, value in override.items() if key != "generation_params"} | nested


async def _publish(context: RequestContext, body: dict[str, Any], token: str = "") -> Submitted:
    gateway = context.gateway
    caller = context.caller
    secret = UPLOADED_TOKEN + uuid.uuid4().hex
    if body.get("developer_uid") not in (None, caller.name):
        caller.require_admin("submit in another's name")
    body = {**body, "developer_uid": body.get("developer_uid") or caller.name}
    if body.get("as_admin"):
        caller.require_admin("use as_admin")
    if caller.admin and caller.name is not None and body["developer_uid"] == caller.name:
        body["as_admin"] = True
    async with pending_limit(context, counted="members" not in body):
        if token:
            await gateway.bus.append_once(TokenUploaded(name=secret))
            await gateway.runtime.put_secret(secret, token)
            body["hf_token_secret"] = secret
        unused = False  # After an outage the event may be stored all the same, so the token is left to the sweep.
        try:
            with tracing.span("submit", context.request.headers):
                receipt = await submissions.submit(gateway.bus, body)
            unused = receipt.verdict != "accepted"
        except SubmissionError:
            unused = True
            raise
        finally:
            if token and unused:
                await gateway.runtime.delete_secret(secret)
        return Submitted(submission_id=(await status_after(context, receipt)).submission_id, warning=receipt.reason)


async def _run_to_completion(work: Awaitable[Submitted]) -> Submitted:
    """Finish the work even if the client leaves, so that its uploaded token is never stranded."""
    task = asyncio.ensure_future(work)
    _RUNNING.add(task)
    task.add_done_callback(_RUNNING.discard)
    return await asyncio.shield(task)


@asynccontextmanager
async def pending_limit(context: RequestContext, counted: bool) -> AsyncIterator[None]:
    """Refuse a developer who has too many submissions pending, and count this one while it is being sent."""
    gateway = context.gateway
    name = context.caller.name
    limit = context.gateway.settings.max_pending
    if counted and not context.caller.admin:
        live = gateway.view.live.statuses.values()
        pending = sum((status.developer_uid, status.status) == (name, "pending") for status in live)
        if pending + gateway.submissions_in_flight[name] >= limit:
            message = f"A developer may have {limit} submissions pending."
            raise HttpError(
                429, "too_many_pending", message, "Wait for a run to end, or deactivate one.", retry_after=30
            )
    gateway.submissions_in_flight[name] += counted
    try:
        yield
    finally:
        gateway.submissions_in_flight[name] -= counted


async def status_after(context: RequestContext, receipt: Receipt) -> StatusChanged:
    """Raise the receipt's rejection, or return the submission's status once this replica's routes reflect it."""
    if receipt.verdict == "rejected" and (reason := receipt.reason):
        raise refusal_of(reason)
    context.headers[RECEIPT_HEADER] = receipt.model_dump_json(exclude={"reason"})
    stored = await find_status(context.gateway.bus, receipt.submission_id or "")
    assert stored is not None
    await context.gateway.view.catch_up_to(stored.seq)
    return stored.event


OPERATIONS = [
    Operation("POST", "/models/submit", submit, Submitted, SubmitRequest),
    Operation("POST", "/models/submit_blend", submit_blend, Submitted, BlendRequest),
]
