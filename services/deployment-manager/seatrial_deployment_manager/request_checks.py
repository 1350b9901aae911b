"""Decides whether a lifecycle request, such as `deactivate`, is allowed now."""

import asyncio

from seatrial_common.commands.submissions import INTAKE
from seatrial_common.contract.aliases import ALIAS_ACTIONS
from seatrial_common.contract.base import Event
from seatrial_common.contract.blends import Blend
from seatrial_common.contract.events import Repeated, Requested, Rerun, StatusChanged
from seatrial_common.contract.flow import Declaration
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.status import Trigger, statuses_for
from seatrial_common.contract.submission import Submission
from seatrial_common.contract.suites import EVALUATE
from seatrial_common.contract.visibility import VISIBILITY_AFTER
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.aliases import held_by_aliases
from seatrial_common.queries.flow import current_flow
from seatrial_common.queries.policy import read_policy
from seatrial_common.queries.report import report_of
from seatrial_common.queries.submissions import unknown_submission
from seatrial_common.queries.visibility import private_members

_ACTIONS = ("deactivate", "teardown", "redeploy", "rerun", "pin", "unpin", *VISIBILITY_AFTER)


async def check_request(bus: Bus, action: str, request: Requested, seq: int) -> int:
    """Return the run that a request applies to, or raise the reason for which it is refused."""
    name = request.submission_id
    if action not in _ACTIONS:
        remedy = f"Use {', '.join(_ACTIONS + ALIAS_ACTIONS)}."
        raise SubmissionError("unknown_action", "There is no such action.", remedy)
    if (status := await _wait_for_status(bus, name, seq)) is None:
        raise unknown_submission(name)
    if request.run not in (None, status.run):
        raise SubmissionError("stale_run", f"{name} is on run {status.run}.", "Give the current run, or leave it out.")
    if status.status not in (allowed := statuses_for(action)):
        remedy = f"Ask when it is {' or '.join(allowed)}."
        raise SubmissionError("wrong_status", f"Cannot {action} {name}: it is {status.status}.", remedy)
    ends_service = action in (Trigger.DEACTIVATE, Trigger.TEARDOWN) and not request.force
    if ends_service and (aliases := (await held_by_aliases(bus)).get(name)):
        message = f"The alias {' and '.join(aliases)} serves from {name}, or would fall or roll back to it."
        raise SubmissionError("held_by_alias", message, "Move the alias on, or ask with force.")
    if action == Trigger.REDEPLOY and not await bus.exists(Submission, submission_id=name):
        raise SubmissionError("never_started", f"{name} failed before its first run.", "Submit it again.")
    if action == "share" and status.kind == "blend":
        blend = await bus.get(Blend, submission_id=name)
        if blend and (private := await private_members(bus, blend)):
            message = f"{name} cannot be shared while a member is private: {', '.join(private)}."
            raise SubmissionError("private_member", message, "Share each of its members first.")
    if (action == "rerun") != (request.stage is not None):
        raise SubmissionError("invalid_request", "stage: a rerun needs it, and no other action", "Ask again.")
    if request.suites:
        await _check_suites(bus, request)
    if request.stage:
        await _check_rerun(bus, request.stage, status)
    return status.run


async def _check_rerun(bus: Bus, stage: str, status: StatusChanged) -> None:
    if status.kind == "blend":
        raise SubmissionError("invalid_request", "A blend has no stages.", "Name one of its members.")
    repeatable = {each.name: each for each in (await current_flow(bus)).by_name.values() if each.repeatable}
    if stage not in repeatable:
        raise SubmissionError("invalid_request", f"stage: should be one of {', '.join(repeatable)}", "Ask again.")
    if await _is_under_way(bus, repeatable[stage], status):
        raise SubmissionError("under_way", f"The {stage} stage has not ended yet.", "Wait until it ends.")


async def _is_under_way(bus: Bus, stage: Declaration, status: StatusChanged) -> bool:
    """Return whether a stage, or a rerun of it, is running or is still due for this run."""
    where = {"stage": stage.name, "submission_id": status.submission_id, "run": status.run}
    if (rerun := await bus.get(Rerun, **where)) and rerun.take > stage.since:
        return not await bus.exists(Repeated, take=rerun.take, **where)
    return stage.name in (await report_of(bus, status)).awaited


async def _wait_for_status(bus: Bus, submission_id: str, request_seq: int) -> StatusChanged | None:
    """Return a submission's status, or None if there is no such submission.

    A client learns an id from its receipt, and may use it before the first status is stored. So this waits for
    intake to finish any message that came before the request.
    """
    while True:
        if status := await bus.get(StatusChanged, submission_id=submission_id):
            return status
        intake = await bus.retry_during_outage(lambda: bus.js.consumer_info(Event.STREAM, INTAKE))
        if not (intake.num_ack_pending and intake.delivered and intake.delivered.stream_seq < request_seq):
            return await bus.get(StatusChanged, submission_id=submission_id)
        await asyncio.sleep(0.02)


async def _check_suites(bus: Bus, request: Requested) -> None:
    """Raise unless the request is for a rerun of `evaluate`, and the suites that it names are registered."""
    if request.stage != EVALUATE:
        raise InvalidInputError(f"suites: only a rerun of {EVALUATE} takes them")
    if set(request.suites) - (known := (await read_policy(bus)).suites).keys():
        cause = f"should be among {', '.join(known)}" if known else "the operator has registered none"
        raise InvalidInputError(f"suites: {cause}")
