"""Lets a long stage resume after a restart, and reuse an earlier run's measurement of the same model."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from pydantic import JsonValue

from seatrial_common.contract.base import R, Record
from seatrial_common.contract.events import Reason
from seatrial_common.contract.results import DeployResult, QuantizeResult
from seatrial_common.messaging.saved_work import SavedWork, key_of
from seatrial_common.queries.providers import provider_of
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Reused

_FIELDS_THAT_AFFECT_REPLIES = {
    "generation_params",
    "system_prompt",
    "formatter",
    "reward_repo",
    "reward_formatter",
    "chat_template_kwargs",
    "explicit",
}


class _Measurement(Record):
    scope: str
    """Identifies the run and rerun that measured it."""
    result: dict[str, JsonValue]


class Journal(Protocol):
    """Where a long piece of work saves its steps. `SavedWork` and `Run` are both one."""

    async def once(self, key: str, kind: type[R], work: Callable[[], Awaitable[R]]) -> R:
        """Return the result that is saved under the key, or do the work and save its result."""


class NullJournal:
    """A journal that saves nothing, for a command that runs without the bus."""

    async def once(self, key: str, kind: type[R], work: Callable[[], Awaitable[R]]) -> R:
        return await work()


async def measure_or_reuse(
    run: Run, method: object, measure: Callable[[Journal], Awaitable[Record]]
) -> Record | Reused:
    """Return an earlier run's result for the same model and method, or measure and save the result for later runs.

    `method` is all that decides the result, besides the model and how it is served. A rerun always measures.
    """
    if reused := await reusable(run, method):
        return reused
    fingerprint, scope = await _keys(run, method)
    result = await measure(SavedWork(run.bus, scope))
    await _measurements(run).put(fingerprint, _Measurement(scope=scope, result=result.model_dump(mode="json")))
    return result


async def reusable(run: Run, method: object) -> Reused | None:
    """Return the result that another run measured for the same model and method, if there is one."""
    fingerprint, scope = await _keys(run, method)
    known = await _measurements(run).get(fingerprint, _Measurement)
    if known is None or known.scope == scope or run.take is not None:
        return None
    message = "An earlier run measured the same model in the same way."
    remedy = f"To measure it again: seatrial rerun {run.id} {run.stage}"
    return Reused(known.result, Reason(code="same_result", message=message, remedy=remedy, stage=run.stage))


async def _keys(run: Run, method: object) -> tuple[str, str]:
    """Return the key of the measurement, and the scope in which this run saves its steps towards it."""
    model: tuple[object, ...]
    if run.submission.provider:
        provider = await provider_of(run.bus, run.submission.provider)
        model = (run.submission.model_repo, provider and provider.url)
    else:
        quantized = await run.result(QuantizeResult)
        deployed = await run.result(DeployResult)
        model = (quantized.weights, quantized.reward_commit, deployed.image, run.hardware.engine)
    fingerprint = key_of(run.stage, model, run.submission.model_dump(include=_FIELDS_THAT_AFFECT_REPLIES), method)
    return fingerprint, key_of(fingerprint, run.submission.uid, run.number, run.take)


def _measurements(run: Run) -> SavedWork:
    return SavedWork(run.bus, "result", permanent=True)
