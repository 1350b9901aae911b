"""The deploy and teardown stages. Each changes a server's spec, and then reconciles the server until that is met."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext

import aiohttp
import structlog

from seatrial_common.contract.events import StageName
from seatrial_common.contract.predict import bearer
from seatrial_common.contract.results import DeployResult, QuantizeResult, TeardownResult
from seatrial_common.errors import FinalError, NotReadyError, SeatrialError
from seatrial_common.messaging.leases import any_held
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.process.reports import Failure
from seatrial_common.queries.server_tokens import server_token
from seatrial_common.queries.servers import server_of, update_server
from seatrial_common.records.servers import Phase, Server
from seatrial_common.stages.integrity import reporting_damage
from seatrial_common.stages.run import Run
from seatrial_common.storage.store import Store
from seatrial_deployer.controller import Controller, lease_key
from seatrial_deployer.placement import place
from seatrial_deployer.settings import DeployerSettings
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime
from seatrial_runtimes.specs import workload_of

log = structlog.get_logger()

_UNREACHABLE_SECONDS = 120
"""How long `deploy` waits for a server that does not answer, before that counts as a failed attempt."""


class Deployments:
    """The functions of the `deploy` and `teardown` stages."""

    def __init__(
        self, controller: Controller, runtime: Runtime, budget: Budget, store: Store, settings: DeployerSettings
    ) -> None:
        self._controller = controller
        self._runtime = runtime
        self._budget = budget
        self._store = store
        self._settings = settings

    async def admit(self, run: Run) -> RetryAfter | None:
        """Keep a run out of the stage's slots while its server waits for room, or is being started by another."""
        try:
            return await self._wait_for(run, await place(run, self._store, self._settings))
        except SeatrialError:
            return None  # The stage will raise the same error, and report it.

    async def deploy(self, run: Run) -> DeployResult | RetryAfter:
        """Place the run on a server, wait until the server answers for it, and publish its endpoint."""
        server = await self._reconcile_until(
            run, lambda last: last.status.is_serving and run.name in last.status.attached
        )
        if isinstance(server, RetryAfter):
            return server
        if server.spec.predictor.config.variants:
            await self._load(run, server)
        await update_server(run.bus, server.name, lambda last: last.with_run_state(run.name, "loaded"))
        server = await self._reconcile_until(run, lambda last: run.name in last.status.published)
        if isinstance(server, RetryAfter):
            return server
        endpoint = server.endpoint_of(run.name) or ""
        log.info("The predictor is ready", endpoint=endpoint)
        hardware = run.hardware
        service_name = server.status.service_name or server.name
        return DeployResult(
            name=service_name if server.name == run.name else run.name,
            endpoint=endpoint,
            image=server.status.image,
            server=service_name,
            replicas_url=server.status.replicas_url if hardware.max_replicas > 1 else None,
            gpu_counts={hardware.gpu_type or run.submission.hardware: hardware.num_gpus} if hardware.num_gpus else {},
        )

    async def teardown(self, run: Run) -> TeardownResult:
        """Take the run off its server, which is deleted with its last run, and remove any profiler's predictor."""
        await self._budget.remove(self._runtime, workload_of(run.submission, run.number, StageName.PROFILE))
        if server := await server_of(run.bus, run.id, run.number):
            server = await update_server(run.bus, server.name, lambda last: last.with_run_state(run.name, "leaving"))
        while server and run.name in server.spec.runs_in("leaving"):
            await self._reconcile(server)
            server = await run.bus.get(Server, name=server.name)
        return TeardownResult(name=run.name)

    async def _reconcile_until(self, run: Run, is_done: Callable[[Server], bool]) -> Server | RetryAfter:
        """Reconcile the run's server until `is_done` is true of it, or say when to come back if the run must wait."""
        while True:
            server = await place(run, self._store, self._settings)
            if server and server.status.phase is Phase.FAILED and (reason := server.status.reason):
                raise FinalError(reason.code, reason.message, reason.remedy or "Redeploy.")
            if server and is_done(server):
                return server
            if retry := await self._wait_for(run, server):
                return retry
            if server:
                await self._reconcile(server, run)

    async def _reconcile(self, server: Server, deploying: Run | None = None) -> None:
        retry = await self._controller.reconcile(server.name, deploying)
        await asyncio.sleep(min(retry.seconds, 0.05) if retry else 0)

    async def _wait_for(self, run: Run, server: Server | None) -> RetryAfter | None:
        """Report what the run waits for and say when to come back, unless its `deploy` can make progress now."""
        if server:
            spec, status = server.spec, server.status
            if status.is_serving or status.phase is Phase.FAILED:
                return None
            if queued := await self._budget.place_in_queue(spec.owner, run.hardware, spec.predictor.memory):
                return await queued.report(run)
            if status.phase is Phase.NEW and (status.starts or not await any_held(run.bus, lease_key(server.name))):
                return None
            if status.phase is Phase.ASLEEP:  # It may have gone to sleep after an earlier attempt loaded the run.
                await self._controller.request_wake(server)
        await run.progress("Waiting for its server to start", waiting="server")
        return RetryAfter(0.25)

    async def _load(self, run: Run, server: Server) -> None:
        """Have one replica of a shared server load the run, so that the run's own faults show now.

        A load may take long, so only the stage's deadline limits it. If the server freezes, the controller replaces it.
        """
        url = f"{self._runtime.reachable(server.endpoint_of(run.name) or '')}/healthz"
        headers = bearer(await server_token(run.bus, server.name))
        timeout = aiohttp.ClientTimeout(sock_connect=10)
        try:
            async with aiohttp.request("GET", url, headers=headers, timeout=timeout) as response:
                if response.ok:
                    return
                failure = Failure.model_validate((await response.json())["failure"])
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError) as error:
            message = f"The server does not take the run: {type(error).__name__} {error}"
            remedy = "Check that the deployer may reach it, and that its image is of this version. Then redeploy."
            raise NotReadyError(
                "predictor_unreachable", message, remedy, waiting="predictor", seconds=_UNREACHABLE_SECONDS
            ) from None
        adapter = (await run.result(QuantizeResult)).adapter_uri
        async with reporting_damage(run.bus, adapter) if adapter else nullcontext():
            raise failure.error()
