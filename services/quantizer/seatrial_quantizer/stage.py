"""The quantize stage: runs the work as a job, which may die without taking the service with it."""

import asyncio

from seatrial_common.consumer import Later
from seatrial_common.contract.events import Outcome
from seatrial_common.contract.manifest import MANIFEST_NAME
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.run import Run
from seatrial_common.store import Store
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.spec import attempts_prefix, job_spec
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime
from seatrial_runtimes.specs import relay, workload_of


class Quantizer:
    def __init__(self, runtime: Runtime, budget: Budget, settings: QuantizerSettings) -> None:
        self._runtime = runtime
        self._budget = budget
        self._settings = settings
        self._store = Store(settings)

    async def admit(self, run: Run) -> Later | None:
        return None if await _earlier_result(run) else await self._budget.admit(run)

    async def quantize(self, run: Run) -> QuantizeResult:
        earlier = await _earlier_result(run)
        if earlier and await asyncio.to_thread(self._store.get, earlier.artifact_uri + MANIFEST_NAME) is not None:
            return earlier.model_copy(update={"reused": True})
        await self._budget.hold(run)
        spec = job_spec(run.submission, run.number, run.hardware, self._settings, earlier.commit if earlier else None)
        await run.progress("Starting the job")
        return QuantizeResult.model_validate(await self._runtime.run_job(spec, relay(run)))

    async def clean_up(self, run: Run, outcome: Outcome) -> None:
        """Removes the job, and every upload but the one that the outcome names."""
        job = workload_of(run.submission, run.number, run.stage)
        await self._runtime.delete(job)
        await self._budget.release(job.owner)
        winner = QuantizeResult.model_validate(outcome.result).artifact_uri if outcome.result else None
        attempts = attempts_prefix(run.submission, run.number, self._settings)
        await asyncio.to_thread(self._store.remove, attempts, keep=winner)


async def _earlier_result(run: Run) -> QuantizeResult | None:
    """One id is one model: a redeploy serves what the earlier runs served, even if the branch has moved."""
    for number in range(run.number - 1, 0, -1):
        outcome = await run.get(Outcome, stage=run.stage, run=number)
        if outcome and outcome.result:
            return QuantizeResult.model_validate(outcome.result)
    return None
