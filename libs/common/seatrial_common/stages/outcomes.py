"""Turns the way in which a stage ended into its outcome."""

import json
from collections.abc import Mapping

import structlog
from pydantic import BaseModel, JsonValue, TypeAdapter

from seatrial_common.contract.events import Outcome, Reason, Repeated
from seatrial_common.errors import FinalError
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Reused
from seatrial_common.telemetry.metrics import STAGE_OUTCOMES, STAGE_SECONDS

log = structlog.get_logger()

MAX_RESULT_BYTES = 512 * 1024
"""Half of what a NATS message holds."""

Result = dict[str, JsonValue]
_RESULT = TypeAdapter(Result)


def checked_result(stage: str, returned: object) -> Result:
    """Return a stage's result as the JSON object that will be stored, or raise if it is not one or is too large."""

    def invalid(cause: str) -> FinalError:
        remedy = f"Have it return a dict of JSON values or a pydantic model, of at most {MAX_RESULT_BYTES} bytes."
        return FinalError("invalid_result", f"The result of {stage} {cause}.", remedy)

    if not (returned is None or isinstance(returned, BaseModel | Mapping)):
        raise invalid(f"is a {type(returned).__name__}, not a JSON object")
    try:
        if isinstance(returned, BaseModel):
            data = returned.model_dump_json().encode()
        else:
            data = json.dumps(dict(returned or {}), ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
        if len(data) > MAX_RESULT_BYTES:
            raise invalid(f"is too large: it has {len(data)} bytes")
        result = _RESULT.validate_json(data)
        _RESULT.validate_json(b'{"":[[%s]]}' % data)  # An event and a report hold it deeper, and must still parse.
    except (TypeError, ValueError, RecursionError) as error:
        raise invalid(f"is not JSON ({str(error).splitlines()[0][:200]})") from None
    return result


def outcome_of(run: Run, ending: Result | Reused | Reason, failed: bool = False, found: object = None) -> Outcome:
    """Build a stage's outcome from its result, or from the reason why it was skipped or failed.

    `found` is the result that a failed stage keeps.
    """
    details: dict[str, object]
    if isinstance(ending, Reason):
        details = {"outcome": "failed" if failed else "skipped", "reason": ending, "result": found}
    elif isinstance(ending, Reused):
        details = {"outcome": "skipped", "reason": ending.reason, "result": ending.result}
    else:
        details = {"outcome": "completed", "result": ending}
    subject = {"submission_id": run.id, "run": run.number, "stage": run.stage, "take": run.take}
    return (Outcome if run.take is None else Repeated).model_validate({**subject, "seconds": run.seconds, **details})


def count_outcome(outcome: Outcome) -> None:
    """Count an outcome in the metrics, and log it."""
    reason = outcome.reason
    STAGE_OUTCOMES.labels(outcome.stage, outcome.outcome, (reason and reason.fault) or "").inc()
    if reason is None:
        STAGE_SECONDS.labels(outcome.stage).observe(outcome.seconds)
        log.info("Stage completed", seconds=outcome.seconds)
    elif outcome.outcome == "skipped":
        log.info("Stage skipped", why=reason.message)
    else:
        log.error("Stage failed", code=reason.code, error=reason.message, remedy=reason.remedy)
