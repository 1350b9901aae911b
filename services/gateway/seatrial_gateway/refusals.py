"""Turns an exception, or the reason in a receipt, into an HTTP error."""

import structlog
from aiohttp import web

from seatrial_common.contract.events import Reason
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.errors import OutageError, SubmissionError, as_seatrial_error
from seatrial_common.messaging.dead_letters import SET_ASIDE
from seatrial_common.process.http import HttpError

log = structlog.get_logger()

_STATUSES = {
    **dict.fromkeys(("unknown_stage", "no_dead_letter", "unknown_alias", "unknown_submission"), 404),
    **dict.fromkeys(("wrong_status", "stale_run", "under_way", "held_by_alias", "never_started", "stage_in_use"), 409),
    **dict.fromkeys(("gate_not_passed", "unhealthy", "stale_alias", "no_previous", "no_incumbent"), 409),
    **dict.fromkeys(("too_many_aliases", "worse_than_incumbent", "private_member"), 409),
    **dict.fromkeys(("stale_revision", "set_by_variable"), 409),
    **dict.fromkeys(("private_model", "provider_not_allowed"), 403),
    **dict.fromkeys(("unknown_gc", "unknown_backtest", "unknown_request"), 404),
    "too_large": 413,
    SET_ASIDE: 500,
}


def refusal_of(reason: Reason) -> HttpError:
    return HttpError(_STATUSES.get(reason.code, 400), reason.code, reason.message, reason.remedy)


def as_http_error(cause: Exception) -> HttpError:
    if isinstance(cause, HttpError):
        return cause
    if isinstance(cause, InvalidInputError):
        return HttpError(400, "invalid_request", str(cause), "Correct the fields that the message names.")
    if isinstance(cause, web.HTTPException):
        return HttpError(cause.status, cause.reason.lower().replace(" ", "_"), f"{cause.reason}.", "See /openapi.json.")
    error = as_seatrial_error(cause)
    if isinstance(error, OutageError):
        return HttpError(503, error.code, error.message, error.remedy, retry_after=5)
    if isinstance(error, SubmissionError):
        return refusal_of(error.reason())
    log.error("A request failed", exc_info=cause)
    return HttpError(500, error.code, error.message, error.remedy)
