"""The profile stage: start `<name>-profiler`, sweep it, remove it, store the summary."""

import asyncio
import uuid
from functools import partial

from seatrial_client.predict import PredictClient
from seatrial_common.contract.base import Record
from seatrial_common.contract.events import Outcome, StageName
from seatrial_common.contract.results import DeployResult, ProfileResult, QuantizeResult
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.stages import turns
from seatrial_common.stages.journal import Journal, measure_or_reuse
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Reused
from seatrial_common.storage.integrity import reporting_damage
from seatrial_common.storage.store import Store
from seatrial_common.views import outcomes
from seatrial_profiler.sweep import Sweep
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, ServiceSpec
from seatrial_runtimes.progress import observed
from seatrial_runtimes.specs import service_spec, workload_of

_SHAPES_SPEED = {"sweep", "num_gpus", "cpus", "memory", "gpu_type", "preferred_gpu_type", "price_per_hour"}


class Profiler:
    def __init__(self, runtime: Runtime, budget: Budget, store: Store) -> None:
        self._runtime = runtime
        self._budget = budget
        self._store = store

    async def admit(self, run: Run) -> RetryAfter | None:
        quantized = await run.get(Outcome, stage=StageName.QUANTIZE)
        return await self._budget.admit(run, await _spec_of(run) if quantized and quantized.result else None)

    async def profile(self, run: Run) -> Record | Reused:
        method = run.submission.hardware, run.hardware.model_dump(include=_SHAPES_SPEED)
        return await measure_or_reuse(run, method, partial(self._measure, run))

    async def clean_up(self, run: Run, _outcome: Outcome) -> None:
        """A rerun that has begun meanwhile has adopted the service, and removes it itself."""
        if await outcomes.has_ended(run.bus, run.stage, run.id, run.number):
            workload = workload_of(run.submission, run.number, run.stage)
            await self._runtime.delete(workload)
            await self._budget.release(workload.owner)

    async def _measure(self, run: Run, journal: Journal) -> ProfileResult:
        workload = workload_of(run.submission, run.number, run.stage)
        spec = await _spec_of(run, (await run.result(DeployResult)).image)
        await self._budget.hold(run, spec)
        # An attempt that fails or is interrupted leaves the service for the next to adopt, and `clean_up` removes it.
        async with turns.exclusive_turn(run), reporting_damage(run.bus, spec.config.artifact):
            await run.progress("Starting the profiler's own predictor")
            with observed(run) as on_step:
                service = await self._runtime.ensure_service(spec, on_step)
        assert service.endpoint is not None
        folder = self._store.uri(f"profiles/{run.name}-{run.submission.uid}/{uuid.uuid4().hex[:8]}/")
        async with PredictClient(service.endpoint, run.id) as client:
            turn = partial(turns.exclusive_turn, run)
            sweep = Sweep(client, run.hardware.sweep, journal, run.progress, turn, run.hardware.price_per_hour)
            result, files = await sweep.run(folder)
        await self._runtime.delete(workload)
        for uri, text in files.items():
            await asyncio.to_thread(self._store.put, uri, text.encode())
        return result


async def _spec_of(run: Run, image: str | None = None) -> ServiceSpec:
    workload = workload_of(run.submission, run.number, run.stage)
    return service_spec(run.submission, workload, run.hardware, await run.result(QuantizeResult), image)
