"""The actions on a submission, such as a teardown. Each becomes the event that any other client would publish."""

from pydantic import Field, PositiveInt

from seatrial_common.commands import submissions
from seatrial_common.contract.base import Record
from seatrial_common.contract.inbound import parse
from seatrial_common.contract.names import StageId
from seatrial_common.contract.status import Status
from seatrial_common.contract.suites import MAX_SUITES, SuiteName
from seatrial_common.contract.visibility import VISIBILITY_AFTER, Visibility, VisibilityChanged
from seatrial_common.queries.providers import require_listed
from seatrial_common.telemetry import tracing
from seatrial_gateway.api.submissions import Submitted, pending_limit, status_after
from seatrial_gateway.routing import Operation, RequestContext


class Changes(Record):
    visibility: Visibility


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


async def _request(
    context: RequestContext, action: str, submission_id: str, query: ActionQuery, stage: str | None = None
) -> Done:
    """Ask for an action, and wait until it has taken effect at this replica."""
    bus = context.gateway.bus
    suites = query.suite if isinstance(query, RerunQuery) else []
    with tracing.span(action, context.request.headers, submission_id=submission_id):
        receipt = await submissions.request(bus, action, submission_id, query.run, stage, query.force, suites)
    if receipt.verdict == "accepted":
        await submissions.wait_until_applied(bus, receipt)
        if action in VISIBILITY_AFTER:
            await context.gateway.view.catch_up_to(await bus.end_of(VisibilityChanged.STREAM))
    return Done(**(await status_after(context, receipt)).model_dump(include=set(Done.model_fields)))


async def change(context: RequestContext) -> Done:
    """Change its visibility, as `share` and `unshare` do."""
    submission_id = (await context.own_submission()).submission_id
    action = "share" if parse(Changes, await context.json()).visibility == "team" else "unshare"
    return await _request(context, action, submission_id, ActionQuery())


def _action(action: str, summary: str, route: str | None = None, of_stage: str | None = None) -> list[Operation]:
    asks_for_stage = action == "rerun" and not of_stage

    async def act(context: RequestContext) -> Done:
        before = await context.own_submission()
        request = context.query(RerunQuery if asks_for_stage else ActionQuery)
        stage = request.stage if isinstance(request, RerunQuery) else of_stage
        if request.force:
            context.caller.require_admin("use force")
        if action in ("rerun", "redeploy") and before.provider:
            if not context.caller.admin:
                await require_listed(context.gateway.bus, before.submission_id, context.caller.name)
            context.gateway.router.limits.require_budget(context.caller.key)
        async with pending_limit(context, counted=action == "redeploy"):
            return await _request(context, action, before.submission_id, request, stage)

    act.__doc__ = summary
    query = RerunQuery if asks_for_stage else ActionQuery
    path = f"/models/{{id}}/{route or action}"
    admin_only = action if action in ("pin", "unpin") else None
    return [Operation(verb, path, act, Done, query=query, admin_only=admin_only) for verb in ("GET", "POST")]


OPERATIONS = [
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
