"""The deploy and teardown stages."""

import structlog

from seatrial_common.contract.events import EndpointMoved, Outcome, Released, StageName
from seatrial_common.contract.results import DeployResult, QuantizeResult, TeardownResult
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.stages import turns
from seatrial_common.stages.run import Run
from seatrial_common.storage.integrity import reporting_damage
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime
from seatrial_runtimes.progress import observed
from seatrial_runtimes.specs import service_spec, workload_of

log = structlog.get_logger()


class Deployments:
    def __init__(self, runtime: Runtime, budget: Budget) -> None:
        self._runtime = runtime
        self._budget = budget

    async def admit(self, run: Run) -> RetryAfter | None:
        """A pinned gate holds the stage back before it gets here. This waits for one that was set after the run began.

        A gate that fails also fails the run, and so ends the wait.
        """
        if StageName.FIDELITY not in run.flow.gates and await _awaits_fidelity(run):
            await run.progress("Waiting for the fidelity gate", waiting="gate")
            return RetryAfter(1)
        return await self._budget.admit(run)

    async def deploy(self, run: Run, image: str | None = None) -> DeployResult:
        workload = workload_of(run.submission, run.number, StageName.DEPLOY)
        spec = service_spec(run.submission, workload, run.hardware, await run.result(QuantizeResult), image)
        await self._budget.hold(run)
        async with turns.shared_turn(run), reporting_damage(run.bus, spec.config.artifact):
            await run.progress("Starting the predictor")
            with observed(run) as on_step:
                service = await self._runtime.ensure_service(spec, on_step)
        assert service.endpoint is not None
        await publish_endpoint(run, service.endpoint)
        gpus = (
            {run.hardware.gpu_type or run.submission.hardware: run.hardware.num_gpus} if run.hardware.num_gpus else {}
        )
        return DeployResult(name=service.name, endpoint=service.endpoint, image=service.image, gpu_counts=gpus)

    async def after_deploy(self, run: Run, _outcome: Outcome | None = None) -> None:
        """A start may land just after the teardown that should have removed it."""
        if await run.get(Released):
            await self._remove(run, StageName.DEPLOY)

    async def teardown(self, run: Run) -> TeardownResult:
        for stage in (StageName.PROFILE, StageName.DEPLOY):
            await self._remove(run, stage)
        return TeardownResult(name=run.name)

    async def _remove(self, run: Run, stage: StageName) -> None:
        workload = workload_of(run.submission, run.number, stage)
        await self._runtime.delete(workload)
        await self._budget.release(workload.owner)


async def _awaits_fidelity(run: Run) -> bool:
    quantized = await run.get(Outcome, stage=StageName.QUANTIZE)
    if not (quantized and quantized.result and quantized.result.get("gated")):
        return False
    measured = await run.get(Outcome, stage=StageName.FIDELITY)
    return not (measured and measured.result)


async def publish_endpoint(run: Run, endpoint: str) -> None:
    """Publishes the endpoint if it has moved."""
    moved = EndpointMoved(submission_id=run.id, run=run.number, endpoint=endpoint)
    stored = await run.bus.update(
        EndpointMoved, lambda last: None if last and last.endpoint == endpoint else moved, **vars(moved)
    )
    if stored and stored.event is moved:
        log.info("The predictor is ready", endpoint=endpoint)
