"""Usage, as JSON or CSV."""

from typing import Literal

from aiohttp import web

from seatrial_common.contract.usage import UsageQuery, UsageReport
from seatrial_common.queries.usage import as_csv, read_usage
from seatrial_gateway.routing import Operation, RequestContext


class Query(UsageQuery):
    format: Literal["json", "csv"] | None = None
    """By default CSV if the `Accept` header names it, and otherwise JSON."""


async def usage(context: RequestContext) -> UsageReport | web.Response:
    """Sum requests, tokens, errors, GPU hours and cost over a period.

    A developer gets their own submissions', and an app its own requests'.
    """
    query = context.query(Query)
    caller = context.caller
    if "caller" in query.by and not caller.is_app:
        caller.require_admin("see who called")
    await context.gateway.router.meter.store()
    developer = caller.name if caller.key.role == "developer" else None
    report = await read_usage(context.gateway.bus, query, developer, caller.name if caller.is_app else None)
    if query.format == "csv" or (query.format is None and "text/csv" in context.request.headers.get("Accept", "")):
        saved_as = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return web.Response(text=as_csv(report), content_type="text/csv", headers=saved_as)
    return report


OPERATIONS = [Operation("GET", "/usage", usage, UsageReport, query=Query, for_apps=True)]
