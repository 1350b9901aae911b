"""The deploy and teardown stages."""

from contextlib import nullcontext

import structlog

from seatrial_common.contract.events import Outcome, Released, StageName
from seatrial_common.contract.results import DeployResult, QuantizeResult, TeardownResult
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.settings import StoreSettings, load
from seatrial_common.stages import turns
from seatrial_common.stages.integrity import reporting_damage
from seatrial_common.stages.run import Run
from seatrial_common.storage.store import Store
from seatrial_deployer.attachments import Attachments, tenant_of
from seatrial_deployer.servers import Server
from seatrial_deployer.starts import Starts, announce_endpoint
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, Service
from seatrial_runtimes.specs import workload_of

log = structlog.get_logger()

_ANOTHERS_TURN = RetryAfter(0.25)


class Deployments:
    def __init__(self, runtime: Runtime, budget: Budget, store: Store | None = None) -> None:
        self._runtime = runtime
        self.budget = budget
        store = store or Store(load(StoreSettings))
        self.attachments = Attachments(budget.bus, runtime, budget, store)
        self.starts = Starts(budget.bus, runtime, budget, store)

    async def admit(self, run: Run) -> RetryAfter | None:
        try:
            server = await self.attachments.server_of(run)
        except SeatrialError:
            return None  # The stage meets it again, and reports it.
        if await self.starts.is_taken(server):
            await run.progress("Waiting for its server to start", waiting="server")
            return _ANOTHERS_TURN
        return await self.budget.admit(run, (await self.starts.rouse(server)).spec(run.hardware))

    async def deploy(self, run: Run, image: str | None = None) -> DeployResult | RetryAfter:
        """`image` is for a server that this run starts, in place of the usual one."""
        server = await self.attachments.server_of(run, image)
        if (service := await self.starts.running(server) or await self._start(run, server)) is None:
            return _ANOTHERS_TURN
        endpoint = server.endpoint_of(tenant_of(run), service.endpoint or "")
        adapter = (await run.result(QuantizeResult)).adapter_uri
        async with reporting_damage(run.bus, adapter) if adapter else nullcontext():
            await self.attachments.load(run, server, endpoint)
        await publish_endpoint(run, endpoint)
        hardware = run.hardware
        return DeployResult(
            name=service.name if server.name == run.name else run.name,
            endpoint=endpoint,
            image=service.image,
            server=service.name,
            replicas_url=service.replicas_url if hardware.max_replicas > 1 else None,
            gpu_counts={hardware.gpu_type or run.submission.hardware: hardware.num_gpus} if hardware.num_gpus else {},
        )

    async def after_deploy(self, run: Run, _outcome: Outcome | None = None) -> None:
        """A start may land just after the teardown that should have removed it."""
        if await run.get(Released):
            await self.attachments.release(run)

    async def teardown(self, run: Run) -> TeardownResult:
        measured = workload_of(run.submission, run.number, StageName.PROFILE)
        await self.budget.remove(self._runtime, measured)
        await self.attachments.release(run)
        return TeardownResult(name=run.name)

    async def _start(self, run: Run, seen: Server) -> Service | None:
        async with self.starts.turn(seen) as server:
            if server is None:
                return None
            await self.budget.hold(run, (server := await self.starts.rouse(server)).spec(run.hardware))
            async with turns.shared_turn(run):
                return await self.starts.start(run, server)


async def publish_endpoint(run: Run, endpoint: str) -> None:
    await announce_endpoint(run.bus, tenant_of(run), endpoint)
    log.info("The predictor is ready", endpoint=endpoint)
