"""The route that pages through a suite's failing cases, which the stage's result has only the first of."""

import asyncio

from pydantic import Field, NonNegativeInt

from seatrial_common.contract.base import Record
from seatrial_common.contract.feedback_log import request_id_in
from seatrial_common.contract.suites import EVALUATE, CaseResult, EvaluateResult
from seatrial_common.process.http import HttpError
from seatrial_common.queries.outcomes import current_outcome
from seatrial_gateway.routing import Operation, RequestContext
from seatrial_gateway.traffic import withheld_requests

_NOT_GRANTED = "traffic that you have not been granted"


class FailuresQuery(Record):
    limit: int = Field(default=50, ge=1, le=1000)
    offset: NonNegativeInt = 0
    number: list[NonNegativeInt] = Field(default=[], max_length=100)
    """Only the case at this position in the suite, from 0. Repeatable."""


class Failures(Record):
    total: int
    """The number of failing cases that the query selects, over all pages."""
    failures: list[CaseResult]


async def failures(context: RequestContext) -> Failures:
    """List the cases of a suite that it failed, in full and in the suite's order.

    The text of a case that was exported from a request is only for those who may read that request.
    """
    status = await context.own_submission()
    query = context.query(FailuresQuery)
    suite = context.request.match_info["name"]
    stored = await current_outcome(context.gateway.bus, EVALUATE, status.submission_id, status.run)
    result = EvaluateResult.model_validate((stored and stored.event.result) or {})
    if suite in result.suites and result.report_uri:
        result = await asyncio.to_thread(_read_report, context, result.report_uri)
    if suite not in result.suites:
        raise HttpError(404, "no_evaluation", f"{status.submission_id} has no result for that suite.", "Run it first.")
    cases = [case for case in result.suites[suite].failures if not query.number or case.number in query.number]
    end = query.offset + query.limit
    if end < len(cases):
        context.link_next_page(offset=end)
    page = cases[query.offset : end]
    withheld = await withheld_requests(context, {found for case in page if (found := request_id_in(case.id))})
    shown = [case.without_text(_NOT_GRANTED) if request_id_in(case.id) in withheld else case for case in page]
    return Failures(total=len(cases), failures=shown)


def _read_report(context: RequestContext, uri: str) -> EvaluateResult:
    from seatrial_common.storage.store import Store  # It loads boto3, which inference does not need.

    if (report := Store(context.gateway.settings).get(uri)) is None:
        raise HttpError(404, "no_report", "The full report is no longer stored.", "Run the suite again.")
    return EvaluateResult.model_validate_json(report)


OPERATIONS = [Operation("GET", "/models/{id}/suites/{name}/failures", failures, Failures, query=FailuresQuery)]
