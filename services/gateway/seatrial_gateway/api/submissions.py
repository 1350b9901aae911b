"""Submissions, blends and the actions on them. Each becomes the event that any other client would publish."""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

from pydantic import Field, JsonValue, PositiveInt, SecretStr

from seatrial_common.commands import submissions
from seatrial_common.contract.api import RECEIPT_HEADER
from seatrial_common.contract.base import Record
from seatrial_common.contract.blends import Member
from seatrial_common.contract.cloudevents import unwrap
from seatrial_common.contract.events import Reason, Receipt, StatusChanged
from seatrial_common.contract.inbound import MAX_EVENT_BYTES, InvalidInputError, parse
from seatrial_common.contract.names import TOKEN_PATTERN, UPLOADED_TOKEN, StageId
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Created, Labels
from seatrial_common.contract.suites import MAX_SUITES, SuiteName
from seatrial_common.contract.visibility import VISIBILITY_AFTER, Visibility, VisibilityChanged
from seatrial_common.errors import SubmissionError
from seatrial_common.process.http import HttpError
from seatrial_common.queries.providers import require_listed
from seatrial_common.queries.submissions import find_status
from seatrial_common.records.control import TokenUploaded
from seatrial_common.telemetry import tracing
from seatrial_gateway.refusals import refusal_of
from seatrial_gateway.routing import Call, Operation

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


class Changes(Record):
    visibility: Visibility


class Submitted(Record):
    submission_id: str
    warning: Reason | None = Field(default=None, exclude_if=lambda warning: warning is None)
    """Set if its `request_id` came before with another body. The id is then the earlier submission's."""


class Done(Submitted):
    status: Status
    run: int


class ActionQuery(Record):
    run: PositiveInt | None = None
    """Refuse the request unless this is the current run."""
    force: bool = False
    """Take it out of service though an alias holds it. For admins."""


class RerunQuery(ActionQuery):
    stage: StageId
    suite: list[SuiteName] = Field(default=[], max_length=MAX_SUITES)
    """With the stage `evaluate`, the only suites to run. Repeatable."""


async def submit(call: Call) -> Submitted:
    """Submit a model. The body may also be the `data` of a structured CloudEvent."""
    body = dict(unwrap(await call.json(MAX_EVENT_BYTES)).keyed("request_id"))
    token = body.pop("hf_auth_token", "")
    platform = body.pop("platform", None)
    if not isinstance(token, str) or not re.fullmatch(TOKEN_PATTERN, token.strip() or "none"):
        raise InvalidInputError("hf_auth_token: should be one word")
    if body.get("hf_token_secret"):
        call.caller.require_admin("name a stored token; send your own in hf_auth_token")
    if isinstance(platform, str) and platform.lower() in call.gateway.settings.profiles:
        body.setdefault("hardware", platform)
    if parse(Created, body).provider:  # It is parsed here so that a token in a misspelt field never reaches the stream.
        call.gateway.router.limits.require_budget(call.caller.key)
    return await _run_to_completion(_publish(call, body, token.strip()))


async def submit_blend(call: Call) -> Submitted:
    """Submit a blend of deployed models."""
    request = parse(BlendRequest, await call.json(MAX_EVENT_BYTES))
    members: list[Any] = [
        {"submission_id": it} if isinstance(it, str) else it.model_dump() for it in request.submissions
    ]
    ids = {member["submission_id"] for member in members}
    shared = {key: value for key, value in request.override.items() if key not in ids}
    for member in members:
        own = _params(request.override.get(member["submission_id"], {}))
        member["generation_params"] = _params(shared) | own | (member.get("generation_params") or {}) or None
    return await _publish(call, {**request.model_dump(exclude={"submissions", "override"}), "members": members})


def _params(override: JsonValue) -> dict[str, JsonValue]:
    if not isinstance(override, dict) or not isinstance(nested := override.get("generation_params", {}), dict):
        raise InvalidInputError("override: should hold objects of generation parameters")
    return {key: value for key, value in override.items() if key != "generation_params"} | nested


async def _publish(call: Call, body: dict[str, Any], token: str = "") -> Submitted:
    gateway = call.gateway
    caller = call.caller
    secret = UPLOADED_TOKEN + uuid.uuid4().hex
    if body.get("developer_uid") not in (None, caller.name):
        caller.require_admin("submit in another's name")
    body = {**body, "developer_uid": body.get("developer_uid") or caller.name}
    if body.get("as_admin"):
        caller.require_admin("use as_admin")
    if caller.admin and caller.name is not None and body["developer_uid"] == caller.name:
        body["as_admin"] = True
    async with _pending_limit(call, counted="members" not in body):
        if token:
            await gateway.bus.append_once(TokenUploaded(name=secret))
            await gateway.runtime.put_secret(secret, token)
            body["hf_token_secret"] = secret
        unused = False  # After an outage the event may be stored all the same, so the token is left to the sweep.
        try:
            with tracing.span("submit", call.request.headers):
                receipt = await submissions.submit(gateway.bus, body)
            unused = receipt.verdict != "accepted"
        except SubmissionError:
            unused = True
            raise
        finally:
            if token and unused:
                await gateway.runtime.delete_secret(secret)
        return Submitted(submission_id=(await _status_after(call, receipt)).submission_id, warning=receipt.reason)


async def _run_to_completion(work: Awaitable[Submitted]) -> Submitted:
    """Finish the work even if the client leaves, so that its uploaded token is never stranded."""
    task = asyncio.ensure_future(work)
    _RUNNING.add(task)
    task.add_done_callback(_RUNNING.discard)
    return await asyncio.shield(task)


@asynccontextmanager
async def _pending_limit(call: Call, counted: bool) -> AsyncIterator[None]:
    """Refuse a developer who has too many submissions pending, and count this one while it is being sent."""
    gateway = call.gateway
    name = call.caller.name
    limit = call.gateway.settings.max_pending
    if counted and not call.caller.admin:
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


async def _status_after(call: Call, receipt: Receipt) -> StatusChanged:
    """Raise the receipt's rejection, or return the submission's status once this replica's routes reflect it."""
    if receipt.verdict == "rejected" and (reason := receipt.reason):
        raise refusal_of(reason)
    call.headers[RECEIPT_HEADER] = receipt.model_dump_json(exclude={"reason"})
    stored = await find_status(call.gateway.bus, receipt.submission_id or "")
    assert stored is not None
    await call.gateway.view.reach(stored.seq)
    return stored.event


async def _request(call: Call, action: str, submission_id: str, query: ActionQuery, stage: str | None = None) -> Done:
    """Ask for an action, and wait until it has taken effect at this replica."""
    bus = call.gateway.bus
    suites = query.suite if isinstance(query, RerunQuery) else []
    with tracing.span(action, call.request.headers, submission_id=submission_id):
        receipt = await submissions.request(bus, action, submission_id, query.run, stage, query.force, suites)
    if receipt.verdict == "accepted":
        await submissions.wait_until_applied(bus, receipt)
        if action in VISIBILITY_AFTER:
            await call.gateway.view.reach(await bus.end_of(VisibilityChanged.STREAM))
    return Done(**(await _status_after(call, receipt)).model_dump(include=set(Done.model_fields)))


async def change(call: Call) -> Done:
    """Change its visibility, as `share` and `unshare` do."""
    submission_id = (await call.own_submission()).submission_id
    action = "share" if parse(Changes, await call.json()).visibility == "team" else "unshare"
    return await _request(call, action, submission_id, ActionQuery())


def _action(action: str, summary: str, route: str | None = None, of_stage: str | None = None) -> list[Operation]:
    asks_for_stage = action == "rerun" and not of_stage

    async def act(call: Call) -> Done:
        before = await call.own_submission()
        request = call.query(RerunQuery if asks_for_stage else ActionQuery)
        stage = request.stage if isinstance(request, RerunQuery) else of_stage
        if request.force:
            call.caller.require_admin("use force")
        if action in ("rerun", "redeploy") and before.provider:
            if not call.caller.admin:
                await require_listed(call.gateway.bus, before.submission_id, call.caller.name)
            call.gateway.router.limits.require_budget(call.caller.key)
        async with _pending_limit(call, counted=action == "redeploy"):
            return await _request(call, action, before.submission_id, request, stage)

    act.__doc__ = summary
    query = RerunQuery if asks_for_stage else ActionQuery
    path = f"/models/{{id}}/{route or action}"
    admin_only = action if action in ("pin", "unpin") else None
    return [Operation(verb, path, act, Done, query=query, acts=True, admin_only=admin_only) for verb in ("GET", "POST")]


OPERATIONS = [
    Operation("POST", "/models/submit", submit, Submitted, SubmitRequest),
    Operation("POST", "/models/submit_blend", submit_blend, Submitted, BlendRequest),
    *_action("deactivate", "Take it out of service. It is torn down after the grace period."),
    *_action("redeploy", "Start its next run."),
    *_action("teardown", "Take it out of service, and remove its predictor at once."),
    *_action("rerun", "Apply a stage to it, again or for the first time."),
    *_action("rerun", "Score it again.", route="evaluate", of_stage="score"),
    Operation("PATCH", "/models/{id}", change, Done, Changes),
    *_action("share", "Let every developer call it."),
    *_action("unshare", "Make it private: it answers only its owner, admins, and callers of its aliases."),
    *_action("pin", "Keep it from being retired. For admins."),
    *_action("unpin", "Let it be retired again. For admins."),
]
