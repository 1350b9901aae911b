"""The profile stage: start `<name>-profiler`, sweep it, remove it, store the summary."""

import asyncio
import uuid

from seatrial_client.predict import PredictClient
from seatrial_common.contract.events import Outcome
from seatrial_common.contract.results import DeployResult, Latency, ProfileResult, QuantizeResult
from seatrial_common.run import Run
from seatrial_common.store import Store
from seatrial_profiler.curve import throughput_at
from seatrial_profiler.sweep import sweep
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime
from seatrial_runtimes.specs import relay, service_spec, workload_of


class Profiler:
    def __init__(self, runtime: Runtime, budget: Budget, store: Store) -> None:
        self._runtime = runtime
        self._budget = budget
        self._store = store

    async def profile(self, run: Run) -> ProfileResult:
        await self._budget.hold(run)
        async with run.turn():
            latencies = await self._measure(run)
        policy = run.hardware.sweep
        attempt = uuid.uuid4().hex[:8]
        result = ProfileResult(
            latencies=latencies,
            throughput_3p7s=throughput_at(latencies, 3.7),
            summary_uri=self._store.uri(f"profiles/{run.name}-{run.submission.uid}/{attempt}/summary.json"),
            best_of=policy.best_of,
            input_tokens=policy.input_tokens,
            output_tokens=policy.output_tokens,
        )
        await asyncio.to_thread(self._store.put, result.summary_uri, result.model_dump_json(indent=2).encode())
        return result

    async def clean_up(self, run: Run, _outcome: Outcome) -> None:
        workload = workload_of(run.submission, run.number, run.stage)
        await self._runtime.delete(workload)
        await self._budget.release(workload.owner)

    async def _measure(self, run: Run) -> list[Latency]:
        workload = workload_of(run.submission, run.number, run.stage)
        quantized, deployed = await run.result(QuantizeResult), await run.result(DeployResult)
        spec = service_spec(run.submission, workload, run.hardware, quantized, deployed.image)
        await run.progress("Starting the profiler's own predictor")
        # An attempt that fails or is interrupted leaves the service for the next to adopt, and `clean_up` removes it.
        service = await self._runtime.ensure_service(spec, relay(run))
        assert service.endpoint is not None
        async with PredictClient(service.endpoint, run.id) as client:
            latencies = await sweep(client, run.hardware.sweep, run.progress)
        await self._runtime.delete(workload)
        return latencies
