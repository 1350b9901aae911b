"""What the long stages remember: the work of a stage that is under way, and results that need no second measuring."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Protocol

from pydantic import JsonValue
from pydantic_core import to_json

from seatrial_common.contract.base import Event, R, Record
from seatrial_common.contract.events import Reason
from seatrial_common.contract.results import DeployResult, QuantizeResult
from seatrial_common.stages.run import Run
from seatrial_common.stages.saved import StreamJournal
from seatrial_common.stages.stage import Reused

_SHAPES_REPLIES = {
    "generation_params",
    "formatter",
    "reward_repo",
    "reward_formatter",
    "chat_template_kwargs",
    "explicit",
}


class KnownResult(Event):
    SUBJECT = "seatrial.index.result.{fingerprint}"

    fingerprint: str
    scope: str
    submission_id: str
    run: int
    result: dict[str, JsonValue]


class Journal(Protocol):
    async def once(self, key: str, kind: type[R], work: Callable[[], Awaitable[R]]) -> R:
        """What the work gave before, if it has been done."""


class NullJournal:
    """The journal of a command that runs without the bus."""

    async def once(self, key: str, kind: type[R], work: Callable[[], Awaitable[R]]) -> R:
        return await work()


async def measure_or_reuse(
    run: Run, method: object, measure: Callable[[Journal], Awaitable[Record]]
) -> Record | Reused:
    """`method` is all that decides the result, beside the model and how it is served. A rerun always measures."""
    if reused := await reusable(run, method):
        return reused
    fingerprint, scope = await _keys(run, method)
    result = await measure(StreamJournal(run.bus, scope))
    where = {"fingerprint": fingerprint, "scope": scope, "submission_id": run.id, "run": run.number}
    await run.bus.put(KnownResult.model_validate({**where, "result": result.model_dump(mode="json")}))
    return result


async def reusable(run: Run, method: object) -> Reused | None:
    fingerprint, scope = await _keys(run, method)
    known = await run.bus.get(KnownResult, fingerprint=fingerprint)
    if known is None or known.scope == scope or run.take is not None:
        return None
    message = "An earlier run measured the same model in the same way."
    remedy = f"To measure it again: seatrial rerun {run.id} {run.stage}"
    return Reused(known.result, Reason(code="same_result", message=message, remedy=remedy, stage=run.stage))


async def _keys(run: Run, method: object) -> tuple[str, str]:
    """Of the measurement, and of this run's work on it."""
    quantized = await run.result(QuantizeResult)
    deployed = await run.result(DeployResult)
    model = (quantized.weights, quantized.reward_commit, deployed.image, run.hardware.engine)
    fingerprint = _digest(run.stage, model, run.submission.model_dump(include=_SHAPES_REPLIES), method)
    return fingerprint, _digest(fingerprint, run.submission.uid, run.number, run.take)


def _digest(*parts: object) -> str:
    return hashlib.sha256(to_json(parts)).hexdigest()[:32]
