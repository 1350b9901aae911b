"""Deletes a Hub token that came with a submission over HTTP, once its run has no more use for it."""

from datetime import timedelta

import structlog

from seatrial_common.commands.submissions import INTAKE
from seatrial_common.contract.base import Event, now
from seatrial_common.contract.events import Outcome, Progress, StageName, StatusChanged
from seatrial_common.contract.names import is_uploaded_token
from seatrial_common.contract.status import LIVE
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.records.control import TokenUploaded
from seatrial_runtimes.port import Runtime

log = structlog.get_logger()

_RETRY_SECONDS = 1
_SLOW_RETRY_SECONDS = 15
_MIN_AGE = timedelta(minutes=2)
"""By then the gateway has published the submission that a token came with, or has given up."""


async def forget_token(bus: Bus, runtime: Runtime, delivery: Delivery) -> RetryAfter | None:
    """Handle a submission's first status: come back until its uploaded token is not needed, and then delete it."""
    first = delivery.read(StatusChanged)
    if first.previous is not None or first.kind != "model":
        return None
    submission = await bus.get(Submission, submission_id=first.submission_id)
    if not submission or not is_uploaded_token(name := submission.hf_token_secret or ""):
        return None
    if await _needs_its_token(bus, submission):
        return RetryAfter(_SLOW_RETRY_SECONDS if submission.reward_repo else _RETRY_SECONDS)
    try:
        await _delete(bus, runtime, name)
    except SeatrialError:
        return RetryAfter(_SLOW_RETRY_SECONDS)
    return None


async def sweep_tokens(bus: Bus, runtime: Runtime) -> None:
    """Delete old uploaded tokens that no run needs, as when the gateway died before it published the submission."""
    stored = await runtime.list_secrets()
    stored |= {each.event.name: each.event.time async for each in bus.history(TokenUploaded)}
    old = {name for name, time in stored.items() if is_uploaded_token(name) and now() - time > _MIN_AGE}
    if not (old and await _intake_is_idle(bus)):
        return
    await (live := LiveSubmissions(bus)).load()
    for submission_id, status in live.statuses.items():
        submission = await bus.get(Submission, submission_id=submission_id) if status.kind == "model" else None
        if submission and submission.hf_token_secret in old and await _needs_its_token(bus, submission):
            old.remove(submission.hf_token_secret)
    for name in old:
        log.info("Deleting a token that nothing needs", name=name)
        await _delete(bus, runtime, name)


async def _needs_its_token(bus: Bus, submission: Submission) -> bool:
    """Return whether a submission's first run may still have to read the Hub."""
    run = {"submission_id": submission.submission_id, "run": 1}
    status = await bus.get(StatusChanged, **run)
    if status and (status.run > 1 or status.status not in LIVE):
        return False
    if submission.reward_repo:  # Each start of a predictor downloads it.
        return True
    if not await bus.get(Outcome, stage=StageName.FIDELITY, **run):
        return True
    quantized = await bus.get(Outcome, stage=StageName.QUANTIZE, **run)
    mirror_follows = quantized and quantized.result and quantized.result.get("mirrored")
    mirror_has_begun = (step := await bus.get(Progress, stage=StageName.MIRROR, **run)) and step.waiting != "gate"
    return bool(mirror_follows or mirror_has_begun) and not await bus.get(Outcome, stage=StageName.MIRROR, **run)


async def _intake_is_idle(bus: Bus) -> bool:
    """Return whether the intake queue is empty. If it is not, a token's submission may still be in it."""
    intake = await bus.retry_during_outage(lambda: bus.js.consumer_info(Event.STREAM, INTAKE))
    return not (intake.num_pending or intake.num_ack_pending)


async def _delete(bus: Bus, runtime: Runtime, name: str) -> None:
    await runtime.delete_secret(name)
    await bus.forget(TokenUploaded(name=name))
