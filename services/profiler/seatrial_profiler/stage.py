"""The `profile` stage: start a predictor named `<name>-profiler`, measure it, remove it and store the summary.

Where there is no GPU for that predictor, it measures the deployed server instead.
"""

import asyncio
import uuid
from dataclasses import replace
from functools import partial

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import Outcome, Reason
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.results import ProfileResult, QuantizeResult
from seatrial_common.errors import FinalError
from seatrial_common.messaging.saved_work import SavedWork, key_of
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.queries import outcomes
from seatrial_common.queries.server_tokens import server_token
from seatrial_common.queries.servers import server_of
from seatrial_common.stages import cores
from seatrial_common.stages.claims import Kind
from seatrial_common.stages.integrity import reporting_damage
from seatrial_common.stages.journal import Journal, measure_or_reuse, reusable
from seatrial_common.stages.run import Run
from seatrial_common.stages.stage import Reused
from seatrial_common.stages.waking import kept_awake
from seatrial_common.storage.store import Store
from seatrial_inference.predict import PredictClient, unreachable
from seatrial_profiler.deployed import DeployedServer
from seatrial_profiler.hosted import measure_hosted
from seatrial_profiler.sweep import Sweep
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, Service, ServiceSpec
from seatrial_runtimes.progress import reporting_progress
from seatrial_runtimes.specs import service_spec, workload_of

_AFFECTS_SPEED = {"sweep", "num_gpus", "cpus", "memory", "gpu_type", "preferred_gpu_type", "price_per_hour"}

_NO_CAPACITY = "no_capacity"


class Profiler:
    def __init__(self, runtime: Runtime, budget: Budget, store: Store) -> None:
        self._runtime = runtime
        self._budget = budget
        self._store = store

    async def admit(self, run: Run) -> RetryAfter | None:
        """Make the run wait until the budget has room for its predictor, unless it will start none."""
        try:
            if run.submission.provider or await reusable(run, _method(run)) or await self._must_use_deployed(run):
                return None
            return await self._budget.admit(run, await _spec_of(run))
        except FinalError:
            return None  # The stage meets it again, and reports it.

    async def profile(self, run: Run) -> Record | Reused:
        return await measure_or_reuse(run, _method(run), partial(self._measure, run))

    async def clean_up(self, run: Run, _outcome: Outcome) -> None:
        """Remove the profiler's predictor, unless a rerun has started and taken it over."""
        if await outcomes.has_ended(run.bus, run.stage, run.id, run.number):
            await self._budget.remove(self._runtime, workload_of(run.submission, run.number, run.stage))

    async def _must_use_deployed(self, run: Run) -> bool:
        """Return whether the budget, or the cluster in an earlier attempt, has no room for the profiler's predictor."""
        if not _can_use_deployed(run.hardware):
            return False
        has_room = self._budget.has_room_beside_service(run.hardware, run.stage)
        return not has_room or await _refusals(run).get(_NO_CAPACITY, Reason) is not None

    async def _measure(self, run: Run, journal: Journal) -> ProfileResult:
        if run.submission.provider:
            result, files = await measure_hosted(run, journal, self._folder(run))
            await self._put(files)
            return result
        if not await self._must_use_deployed(run):
            try:
                return await self._measure_own(run, journal)
            except FinalError as error:  # Without a budget, only a cluster's scheduler knows that no GPU is free.
                if error.code != _NO_CAPACITY or not _can_use_deployed(run.hardware):
                    raise
                await self._budget.remove(self._runtime, workload_of(run.submission, run.number, run.stage))
                await _refusals(run).put(_NO_CAPACITY, error.reason(run.stage))
        async with kept_awake(run):
            return await self._measure_deployed(run, journal)

    async def _measure_deployed(self, run: Run, journal: Journal) -> ProfileResult:
        server = await server_of(run.bus, run.id, run.number)
        if not (server and (root := server.status.endpoint) and (endpoint := server.endpoint_of(run.name))):
            raise unreachable("its server has no endpoint")
        config, policy = server.spec.predictor.config, run.hardware.sweep
        notes = ["Measured on the deployed server while it was idle, since there was no GPU for another."]
        if config.gpu_share < 1:
            notes.append(f"It had {config.gpu_share:.0%} of the GPU's memory. Other work on that GPU is not seen.")
        if (limit := run.hardware.queue_limit) and limit < max(policy.batch_sizes):
            policy = policy.model_copy(update={"batch_sizes": sorted({min(n, limit) for n in policy.batch_sizes})})
            notes.append(f"No batch was larger than its queue limit of {limit}.")
        deployed = DeployedServer(run, self._runtime.reachable(root))
        token = await server_token(run.bus, server.name)
        async with PredictClient(self._runtime.reachable(endpoint), run.id, token) as client:
            price = run.hardware.price_per_hour
            sweep = Sweep(
                client, policy, journal, run.progress, deployed.run_while_idle, price, deployed.count_requests
            )
            result, files = await sweep.run(self._folder(run), notes)
        await self._put(files)
        return result

    async def _measure_own(self, run: Run, journal: Journal) -> ProfileResult:
        workload = workload_of(run.submission, run.number, run.stage)
        server = await server_of(run.bus, run.id, run.number)
        spec = await _spec_of(run, server.status.image if server else None)
        token = await server_token(run.bus, workload.name)
        spec = replace(spec, config=spec.config.with_keys(token))
        await self._budget.hold(run, spec)
        # An attempt that fails or is interrupted leaves the service for the next to adopt, and `clean_up` removes it.
        run_step = cores.Measurement(run, Kind.TIMING)
        service = await run_step(partial(self._start_predictor, run, spec))
        assert service.endpoint is not None
        async with PredictClient(self._runtime.reachable(service.endpoint), run.id, token) as client:
            sweep = Sweep(client, run.hardware.sweep, journal, run.progress, run_step, run.hardware.price_per_hour)
            result, files = await sweep.run(self._folder(run))
        await self._runtime.delete(workload)
        await self._put(files)
        return result

    async def _start_predictor(self, run: Run, spec: ServiceSpec) -> Service:
        await run.progress("Starting the profiler's own predictor")
        async with reporting_damage(run.bus, spec.config.artifact):
            with reporting_progress(run) as on_step:
                return await self._runtime.ensure_service(spec, on_step)

    def _folder(self, run: Run) -> str:
        return self._store.uri(f"profiles/{run.name}-{run.submission.uid}/{uuid.uuid4().hex[:8]}/")

    async def _put(self, files: dict[str, str]) -> None:
        for uri, text in files.items():
            await asyncio.to_thread(self._store.put, uri, text.encode())


def _can_use_deployed(hardware: HardwareProfile) -> bool:
    """Return whether the deployed server is one replica on GPUs. The figures of several would not be a replica's."""
    return hardware.num_gpus > 0 and hardware.max_replicas == 1


def _refusals(run: Run) -> SavedWork:
    return SavedWork(run.bus, key_of(run.stage, run.submission.uid, run.number, run.take))


def _method(run: Run) -> object:
    """Return the settings that affect a measurement. A stored result is reused only if they are the same."""
    return run.submission.hardware, run.hardware.model_dump(include=_AFFECTS_SPEED)


async def _spec_of(run: Run, image: str | None = None) -> ServiceSpec:
    workload = workload_of(run.submission, run.number, run.stage)
    return service_spec(run.submission, workload, run.hardware, await run.result(QuantizeResult), image)
