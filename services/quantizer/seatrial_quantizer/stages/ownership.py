"""Keeps the record of which run makes or uses an artifact, so that each artifact is made once."""

from collections.abc import Awaitable, Callable

from seatrial_common.contract.results import QuantizeResult
from seatrial_common.contract.submission import Submission
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.queries.outcomes import has_ended
from seatrial_common.records.artifacts import (
    Artifact,
    RunRef,
)
from seatrial_common.stages.run import Run
from seatrial_common.storage.store import Store
from seatrial_quantizer.stages.verification import is_intact

ResultOrRetry = QuantizeResult | RetryAfter


async def obtain(run: Run, store: Store, identity: str, make: Callable[[], Awaitable[ResultOrRetry]]) -> ResultOrRetry:
    """Reuse the artifact with this identity, wait for the run that is making it, or claim it and call `make`."""
    this_run = run_ref(run)
    while True:
        artifact = await run.bus.get(Artifact, identity=identity)
        if artifact and artifact.result and await is_intact(run.bus, store, artifact.result.artifact_uri):
            if await compare_and_swap(run.bus, artifact, artifact.model_copy(update={"user": this_run})):
                return artifact.result.model_copy(update={"reused": artifact.maker != this_run})
        elif artifact and not artifact.result and (retry := await wait_for_maker(run, artifact)):
            return retry
        elif await compare_and_swap(run.bus, artifact, claim := Artifact(identity=identity, maker=this_run)):
            if isinstance(result := await make(), RetryAfter):
                return result
            await compare_and_swap(run.bus, claim, claim.model_copy(update={"result": result, "user": this_run}))


async def wait_for_maker(run: Run, artifact: Artifact) -> RetryAfter | None:
    """Report that the run waits, and return a delay, if another run is still making the artifact."""
    maker = artifact.maker
    if maker is None or maker == run_ref(run) or await has_ended(run.bus, run.stage, maker.submission_id, maker.run):
        return None
    submission = await run.bus.get(Submission, submission_id=maker.submission_id)
    is_own = submission and submission.developer_uid == run.submission.developer_uid
    name = maker.submission_id if is_own else "another run"
    await run.progress(f"Waiting for {name}, which makes the same artifact", waiting="twin")
    return RetryAfter(1)


def run_ref(run: Run) -> RunRef:
    return RunRef(submission_id=run.id, run=run.number)


async def compare_and_swap(bus: Bus, expected: Artifact | None, updated: Artifact) -> bool:
    """Replace an artifact's record. Return False if it no longer equals `expected`."""
    changed = await bus.update(Artifact, lambda last: updated if last == expected != updated else None, **vars(updated))
    return changed is not None and changed.event == updated
