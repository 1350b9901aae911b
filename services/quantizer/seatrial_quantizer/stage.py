"""The quantize stage: runs the work as a job, which may die without taking the service with it."""

import asyncio
import uuid
from pathlib import Path

from seatrial_common import tracing
from seatrial_common.contract.events import Outcome
from seatrial_common.contract.manifest import MANIFEST_NAME
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.run import Run
from seatrial_common.store import Store
from seatrial_quantizer.order import Order
from seatrial_runtimes.port import JobSpec, Runtime
from seatrial_runtimes.specs import hub_secrets, relay, workload_of


class Quantizer:
    def __init__(self, runtime: Runtime, store: Store, roots: list[Path]) -> None:
        self._runtime = runtime
        self._store = store
        self._roots = roots

    async def quantize(self, run: Run) -> QuantizeResult:
        earlier = await _earlier_result(run)
        if earlier and await asyncio.to_thread(self._store.get, earlier.artifact_uri + MANIFEST_NAME) is not None:
            return earlier.model_copy(update={"reused": True})
        submission, job = run.submission, workload_of(run.submission, run.number, run.stage)
        order = Order(
            source=submission.model_repo,
            revision=(earlier and earlier.commit) or submission.revision,
            destination=f"{self._attempts(run)}{uuid.uuid4().hex[:8]}/{run.hardware.platform}/",
            profile=submission.profile,
            reward_repo=submission.reward_repo,
            roots=self._roots,
        )
        spec = JobSpec(
            name=job.name,
            owner=job.owner,
            hardware=run.hardware,
            secrets=hub_secrets(submission),
            trace_id=tracing.trace_id(),
            module="seatrial_quantizer.job",
            input=order,
        )
        await run.progress("Starting the job")
        return QuantizeResult.model_validate(await self._runtime.run_job(spec, relay(run)))

    async def clean_up(self, run: Run, outcome: Outcome) -> None:
        """Removes the job, and every upload but the one that the outcome names."""
        await self._runtime.delete(workload_of(run.submission, run.number, run.stage))
        winner = QuantizeResult.model_validate(outcome.result).artifact_uri if outcome.result else None
        await asyncio.to_thread(self._store.remove, self._attempts(run), keep=winner)

    def _attempts(self, run: Run) -> str:
        return self._store.uri(f"artifacts/{run.name}-{run.submission.uid}/")


async def _earlier_result(run: Run) -> QuantizeResult | None:
    """One id is one model: a redeploy serves what the earlier runs served, even if the branch has moved."""
    for number in range(run.number - 1, 0, -1):
        outcome = await run.get(Outcome, stage=run.stage, run=number)
        if outcome and outcome.result:
            return QuantizeResult.model_validate(outcome.result)
    return None
