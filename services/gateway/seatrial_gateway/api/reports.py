"""The routes that read submissions: the list, one in full, a comparison of two, and a profile's chart."""

from datetime import datetime

from aiohttp import web
from pydantic import Field, JsonValue, PositiveInt
from pydantic_core import from_json

from seatrial_common.contract.base import Record
from seatrial_common.contract.blends import Blend
from seatrial_common.contract.events import LogLine, Outcome, Progress, StageName
from seatrial_common.contract.feedback import Notice
from seatrial_common.contract.filters import Filter
from seatrial_common.contract.flow import Declaration
from seatrial_common.contract.generation import Formatter, GenerationParams
from seatrial_common.contract.keys import Role
from seatrial_common.contract.results import ProfileResult
from seatrial_common.contract.submission import Submission
from seatrial_common.contract.visibility import Visibility
from seatrial_common.process.http import HttpError
from seatrial_common.queries.comparison import Comparison, read_comparison
from seatrial_common.queries.health import health_fields
from seatrial_common.queries.listing import Summary, read_page
from seatrial_common.queries.outcomes import current_outcome
from seatrial_common.queries.policy import with_policy
from seatrial_common.queries.report import report_of
from seatrial_common.queries.submissions import is_pinned, last_log_line, read_logs, read_submission
from seatrial_gateway.routing import Operation, RequestContext
from seatrial_inference.chart import chart


class Page(Filter):
    limit: int = Field(default=200, ge=1, le=1000)
    cursor: PositiveInt | None = Field(default=None, lt=2**63)
    """From the `Link` header of the page before."""


class DetailsQuery(Record):
    logs: bool = True
    """False leaves its log out."""


class Listed(Summary):
    logs: list[LogLine]
    """In a list, only the last line."""


class Details(Listed):
    health_since: datetime | None = None
    submission: Submission | Blend | None
    stages: dict[str, Outcome]
    progress: dict[str, Progress]
    pinned: bool
    visibility: Visibility
    """Who may call it now. Unless its owner chose, a model is private until its repo is known to be public."""
    notice: Notice | None = None
    """It is set while a retirement rule holds for the model, and says when that will retire it."""
    trace_url: str | None
    flow: list[Declaration] = Field(default=[])
    """The stages that the run has pinned, in the order in which it meets them."""
    ended_at: dict[str, int] = Field(default={})
    """The stream sequence of each stage's outcome."""
    failed_reruns: dict[str, Outcome] = Field(default={})
    """By stage, the last rerun if it failed and left an earlier result standing."""


class Pair(Record):
    a: str
    b: str


class Me(Record):
    name: str | None
    admin: bool
    role: Role
    hardware: list[str]
    """The hardware profiles, the default first."""
    suites: dict[str, bool] = Field(default={})
    """The evaluation suites, each with whether it is required."""
    generation_params: GenerationParams = GenerationParams()
    formatter: Formatter = Formatter()
    """These two are a submission's defaults."""


async def me(context: RequestContext) -> Me:
    """Say whose the key is."""
    settings = await with_policy(context.gateway.bus, context.gateway.settings)
    hardware = sorted(settings.profiles, key=lambda name: name != settings.hardware)
    return Me(
        name=context.caller.name,
        admin=context.caller.admin,
        role=context.caller.key.role,
        hardware=hardware,
        suites={name: it.is_required for name, it in settings.suites.items()},
    )


async def listing(context: RequestContext) -> dict[str, JsonValue]:
    """List the caller's submissions by id, newest first, by any filters. An admin gets everyone's."""
    bus = context.gateway.bus
    page = context.query(Page)
    developer = page.developer_uid if context.caller.admin else context.caller.name
    summaries, cursor = await read_page(bus, page, developer, page.limit, page.cursor)
    found = {}
    for summary in summaries:
        line = await last_log_line(bus, summary.submission_id)
        row = Listed(**vars(summary), logs=[line] if line else [])
        found[summary.submission_id] = from_json(await context.json_for_caller(row, summary))
    if cursor:
        context.link_next_page(cursor=cursor)
    return found


async def details(context: RequestContext) -> bytes:
    """Show one submission, with its stages and its log."""
    status = await context.own_submission()
    bus = context.gateway.bus
    run = await report_of(bus, status, context.gateway.settings.jaeger_url)
    shown = Details(
        **vars(run.status) | {"endpoint": run.endpoint} | health_fields(run.health),
        health_since=run.health.time if run.health else None,
        submission=await read_submission(bus, status.submission_id),
        stages=run.outcomes,
        progress=run.progress,
        logs=await read_logs(bus, status.submission_id) if context.query(DetailsQuery).logs else [],
        pinned=await is_pinned(bus, status.submission_id),
        visibility=run.visibility,
        notice=run.notice,
        trace_url=run.trace_url,
        flow=list(run.flow.by_name.values()),
        ended_at=run.ended_at,
        failed_reruns=run.failed_reruns,
    )
    return await context.json_for_caller(shown, status)


async def comparison(context: RequestContext) -> Comparison:
    """Put two of the caller's submissions side by side."""
    pair = context.query(Pair)
    return await read_comparison(
        context.gateway.bus, await context.own_submission(pair.a), await context.own_submission(pair.b)
    )


async def profile_chart(context: RequestContext) -> web.Response:
    """Draw its latency against its throughput."""
    status = await context.own_submission()
    stored = await current_outcome(context.gateway.bus, StageName.PROFILE, status.submission_id, status.run)
    if not stored or not stored.event.result:
        raise HttpError(404, "no_profile", f"{status.submission_id} has not been profiled.")
    result = ProfileResult.model_validate(stored.event.result)
    return web.Response(text=chart(result.latencies, result.target_latency), content_type="image/svg+xml")


OPERATIONS = [
    Operation("GET", "/me", me, Me, for_apps=True),
    Operation("GET", "/compare", comparison, Comparison, query=Pair),
    Operation("GET", "/models/", listing, dict[str, Listed], query=Page),
    Operation("GET", "/models/{id}", details, Details, query=DetailsQuery),
    Operation("GET", "/models/{id}/chart.svg", profile_chart, "image/svg+xml"),
]
