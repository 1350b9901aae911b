"""How submissions stand: the list, one in full, and its chart."""

from typing import Any

from aiohttp import web
from pydantic import Field, PositiveInt

from seatrial_client import submissions
from seatrial_client.chart import chart
from seatrial_common.contract.base import Record
from seatrial_common.contract.blends import Blend
from seatrial_common.contract.events import Health, LogLine, Outcome, Pinned, Progress, Reason, StageName, StatusChanged
from seatrial_common.contract.results import ProfileResult
from seatrial_common.contract.submission import Submission
from seatrial_common.process.http import HttpError
from seatrial_common.views.health import health_fields, health_of
from seatrial_common.views.listing import newest_first
from seatrial_common.views.outcomes import current_outcome
from seatrial_gateway.routing import Call, Operation, json_reply


class Page(Record):
    limit: int = Field(default=200, ge=1, le=1000)
    cursor: PositiveInt | None = Field(default=None, lt=2**63)
    """From the `Link` header of the page before."""
    developer_uid: str | None = None
    """For admins: only this developer's."""


class Listed(StatusChanged):
    health: Health | None = None
    """Whether it answers now. Null unless it is live and has been looked at."""
    health_reason: Reason | None = None
    logs: list[LogLine]
    """In a list, only the last line."""


class Details(Listed):
    submission: Submission | Blend | None
    stages: dict[str, Outcome]
    progress: dict[str, Progress]
    pinned: bool
    trace_url: str | None


class Me(Record):
    name: str | None
    admin: bool
    hardware: list[str]
    """The hardware profiles, the default first."""


async def me(call: Call) -> Me:
    """Say whose the key is."""
    settings = call.gateway.settings
    return Me(**vars(call.caller), hardware=sorted(settings.profiles, key=lambda name: name != settings.hardware))


async def listing(call: Call) -> web.Response:
    """List the caller's submissions by id, newest first. An admin gets everyone's."""
    bus = call.gateway.bus
    page = call.query(Page)
    found = dict[str, Listed]()
    headers = {}
    async for link in newest_first(bus, page.developer_uid if call.caller.admin else call.caller.name, page.cursor):
        if (status := await bus.get(StatusChanged, submission_id=link.submission_id)) and call.caller.may_see(status):
            line = await bus.get(LogLine, submission_id=link.submission_id)
            health = health_fields(await health_of(bus, status))
            found[link.submission_id] = Listed(**vars(status) | health, logs=[line] if line else [])
        if len(found) == page.limit:
            if link.previous:
                headers["Link"] = f'<{call.request.rel_url.update_query(cursor=link.previous)}>; rel="next"'
            break
    return json_reply(await call.concealed(found), headers)


async def details(call: Call) -> web.Response:
    """Show one submission, with its stages and its log."""
    named = (await call.own()).submission_id
    bus = call.gateway.bus
    jaeger = call.gateway.settings.jaeger_url
    run = await submissions.view(bus, named)
    pin = await bus.get(Pinned, submission_id=named)
    assert run is not None
    kind: Any = Blend if run.status.kind == "blend" else Submission
    shown = Details(
        **vars(run.status) | {"endpoint": run.endpoint} | health_fields(run.health),
        submission=await bus.get(kind, submission_id=named),
        stages=dict(run.outcomes.items()),
        progress=dict(run.progress.items()),
        logs=[stored.event async for stored in bus.history(LogLine, submission_id=named)],
        pinned=bool(pin and pin.pinned),
        trace_url=f"{jaeger.rstrip('/')}/trace/{run.status.trace_id}" if jaeger and run.status.trace_id else None,
    )
    return json_reply(await call.concealed(shown))


async def profile_chart(call: Call) -> web.Response:
    """Draw its latency against its throughput."""
    status = await call.own()
    stored = await current_outcome(call.gateway.bus, StageName.PROFILE, status.submission_id, status.run)
    if not stored or not stored.event.result:
        raise HttpError(404, "no_profile", f"{status.submission_id} has not been profiled.")
    result = ProfileResult.model_validate(stored.event.result)
    return web.Response(text=chart(result.latencies, result.target_latency), content_type="image/svg+xml")


OPERATIONS = [
    Operation("GET", "/me", me, Me),
    Operation("GET", "/models/", listing, dict[str, Listed], query=Page),
    Operation("GET", "/models/{id}", details, Details),
    Operation("GET", "/models/{id}/chart.svg", profile_chart, "image/svg+xml"),
]
