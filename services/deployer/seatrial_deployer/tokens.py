"""Deletes a Hub token that came with a submission over HTTP, once its run has no more use for it."""

from seatrial_common.bus import Bus
from seatrial_common.consumer import Delivery, Later
from seatrial_common.contract.events import Outcome, Progress, StageName, StatusChanged
from seatrial_common.contract.names import UPLOADED_TOKEN
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import SeatrialError
from seatrial_runtimes.port import Runtime

_SECONDS, _WHILE_SERVING = 1, 15


async def forget_token(bus: Bus, runtime: Runtime, delivery: Delivery) -> Later | None:
    first = delivery.read(StatusChanged)
    if first.previous is not None or first.kind != "model":
        return None
    submission = await bus.get(Submission, submission_id=first.submission_id)
    if not submission or not (name := submission.hf_token_secret or "").startswith(UPLOADED_TOKEN):
        return None
    status, run = await bus.get(StatusChanged, submission_id=first.submission_id) or first, vars(first)
    if status.run == first.run and status.status in (Status.PENDING, Status.DEPLOYED):
        if submission.reward_repo:  # Each start of a predictor downloads it.
            return Later(_WHILE_SERVING)
        mirroring = await bus.get(Progress, stage=StageName.MIRROR, **run)
        for stage in (StageName.FIDELITY, *([StageName.MIRROR] if mirroring else [])):
            if not await bus.get(Outcome, stage=stage, **run):
                return Later(_SECONDS)
    try:
        await runtime.delete_secret(name)
    except SeatrialError:
        return Later(_WHILE_SERVING)
    return None
