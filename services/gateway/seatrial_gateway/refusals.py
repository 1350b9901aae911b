"""The HTTP status of each refusal, whether it was raised here or came in a receipt."""

from seatrial_common.contract.events import Reason
from seatrial_common.messaging.dead_letters import SET_ASIDE
from seatrial_common.process.http import HttpError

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
