"""Carries out the actions of a plan. The caller holds the server's lease, and every action is safe to repeat."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

import aiohttp
import structlog
from prometheus_client import Counter

from seatrial_common.contract.base import now
from seatrial_common.contract.events import Reason, Released, RunEvent, StageName, StatusChanged
from seatrial_common.contract.predict import bearer, variant_uri
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.errors import OutageError
from seatrial_common.messaging.bus import Bus, is_outage
from seatrial_common.messaging.retries import backoff, classify
from seatrial_common.messaging.subscriptions import RetryAfter
from seatrial_common.queries.server_tokens import server_token, token_seed
from seatrial_common.queries.servers import update_server
from seatrial_common.records.predictors import predictor_spec
from seatrial_common.records.servers import AttachedRun, Phase, Server
from seatrial_common.stages import cores
from seatrial_common.stages.integrity import reporting_damage
from seatrial_common.stages.run import Run
from seatrial_common.storage.store import Store
from seatrial_common.telemetry import tracing
from seatrial_deployer import plan
from seatrial_deployer.health import publish_run_status
from seatrial_deployer.settings import DeployerSettings
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, Service, ServiceSpec, Workload
from seatrial_runtimes.progress import reporting_progress

log = structlog.get_logger()

RESTARTS = Counter("seatrial_predictor_revivals", "Times that a live run's service had to be started again.")

_GATEWAY_NOTICE_SECONDS = 0.5
"""How long the gateways are given to hear that a server sleeps, before it stops."""
_WATCH_SECONDS = 0.25
_PLAN_AGAIN = RetryAfter(0)


class Actions:
    """Applies each kind of `plan.Action` to the runtime, the budget, the bucket and the server's record."""

    def __init__(self, bus: Bus, runtime: Runtime, budget: Budget, store: Store, settings: DeployerSettings) -> None:
        self._bus = bus
        self._runtime = runtime
        self._budget = budget
        self._store = store
        self._settings = settings

    async def apply(self, action: plan.Action, server: Server, deploying: Run | None) -> RetryAfter | None:
        """Apply one action to the server as it was planned for. A RetryAfter drops the rest of the plan."""
        match action:
            case plan.Attach(run):
                await self._attach(server, run)
            case plan.Detach(run):
                await self._detach(server, run)
            case plan.SetPhase(phase, reason, service):
                await self._set_phase(server, phase, reason, service)
            case plan.Sleep(reason, wakes_at_once):
                return await self._sleep(server, reason, wakes_at_once)
            case plan.Publish():
                await self._publish(server)
            case plan.Reserve() | plan.Start():
                try:
                    if isinstance(action, plan.Reserve):
                        return await self._reserve(server)
                    await self._start(server, deploying)
                except Exception as error:
                    if server.status.phase is Phase.NEW:
                        raise  # The `deploy` stage counts and reports it.
                    await self._record_failed_start(server, error)
                    return _PLAN_AGAIN
            case plan.Kill():
                await self._runtime.delete(_workload(server))
            case plan.SetToken():
                await asyncio.sleep(_GATEWAY_NOTICE_SECONDS)
                await self._runtime.delete(_workload(server))
                seed = await token_seed(self._bus)
                await self._update(server, lambda last: last.with_token(seed).with_status(image=None))
            case plan.Stop():
                await asyncio.sleep(_GATEWAY_NOTICE_SECONDS)
                await self._budget.remove(self._runtime, _workload(server))
            case plan.Delete():
                await self._budget.remove(self._runtime, _workload(server))
                if server.spec.prefix:
                    await asyncio.to_thread(self._store.remove, server.spec.prefix)
                await self._bus.forget(server)
        return None

    async def _attach(self, server: Server, name: str) -> None:
        """Store a run's settings where a shared predictor reads them, and record the run as attached."""
        run = await self._run(server.spec.runs[name])
        if await run.get(Released):  # Its teardown may have ended before it joined.
            await self._update(server, lambda last: last.with_run_state(name, "leaving"))
            return
        if prefix := server.spec.predictor.config.variants:
            predictor = predictor_spec(run.submission, run.number, run.hardware, await run.result(QuantizeResult))
            await asyncio.to_thread(
                self._store.put, variant_uri(prefix, name), predictor.config.model_dump_json().encode()
            )
        await self._update(server, lambda last: last.with_status(attached=sorted({*last.status.attached, name})))

    async def _detach(self, server: Server, name: str) -> None:
        """Delete the run's settings, and tell one replica. Any other replica finds out by itself."""
        if prefix := server.spec.predictor.config.variants:
            await asyncio.to_thread(self._store.delete, variant_uri(prefix, name))
            if server.status.phase is Phase.RUNNING and (endpoint := server.endpoint_of(name)):
                url = self._runtime.reachable(endpoint)
                headers = bearer(await server_token(self._bus, server.name))
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with aiohttp.request("DELETE", url, headers=headers, timeout=aiohttp.ClientTimeout(5)):
                        pass
        await self._update(server, lambda last: last.without_run(name))

    async def _set_phase(self, server: Server, phase: Phase, reason: Reason | None, service: Service | None) -> None:
        changes: dict[str, object] = {"phase": phase, "reason": reason, "since": now(), "published": []}
        if service:
            changes |= {"endpoint": service.endpoint, "service_name": service.name, "image": service.image}
            changes |= {"replicas_url": service.replicas_url, "starts": 0, "retry_at": None}
        await self._update(server, lambda last: last.with_status(**changes))

    async def _sleep(self, server: Server, reason: Reason, wakes_at_once: bool) -> RetryAfter | None:
        """Record that the server sleeps, unless its record has changed since the plan was made."""
        asleep = server.with_status(phase=Phase.ASLEEP, reason=reason, since=now(), published=[])
        asleep = asleep.with_spec(awake=wakes_at_once)
        if await self._update(server, lambda last: asleep if last == server else last) != asleep:
            return _PLAN_AGAIN
        log.info("A server goes to sleep", server=server.name, why=reason.message)
        return None

    async def _publish(self, planned: Server) -> None:
        if server := await self._bus.get(Server, name=planned.name):  # An earlier action may have changed its status.
            due = set(server.spec.runs_in("loaded")) - set(server.status.published)
            await asyncio.gather(*(publish_run_status(self._bus, server, name) for name in due))
            await self._update(server, lambda last: last.with_status(published=sorted({*last.status.published, *due})))

    async def _reserve(self, server: Server) -> RetryAfter | None:
        """Claim the server's hardware. A new server queues in the order of submission, and any other at the end."""
        spec = server.spec
        since = spec.queued_at if server.status.phase is Phase.NEW else await self._bus.end_of(StatusChanged.STREAM)
        hardware = self._settings.profile(spec.hardware)
        share = spec.predictor.config.gpu_share
        queued = await self._budget.claim(spec.owner, hardware, spec.predictor.memory, since, share=share)
        return queued.retry if queued else None

    async def _start(self, server: Server, deploying: Run | None) -> None:
        """Start the server, but stop waiting for it when a run leaves, so that no teardown waits for a long start."""
        start = asyncio.create_task(
            self._ensure_service(server, deploying)
            if deploying and server.status.phase is Phase.NEW
            else self._start_again(server)
        )
        try:
            while not (await asyncio.wait([start], timeout=_WATCH_SECONDS))[0]:
                current = await self._bus.get(Server, name=server.name)
                if current is None or current.spec.runs_in("leaving"):
                    return
            start.result()
        finally:
            if start.cancel():
                await asyncio.gather(start, return_exceptions=True)

    async def _start_again(self, server: Server) -> None:
        """Wake or restart the server, in the trace of one of its runs and within the deadline of `deploy`."""
        run = await self._run(next(iter(server.spec.runs.values())))
        status = await self._bus.last(StatusChanged, submission_id=run.id)
        is_restart = server.status.phase is Phase.UNHEALTHY
        with run.traced("restart" if is_restart else "wake", status.headers if status else {}):
            if is_restart:
                log.warning("Starting the predictor again", why=server.status.reason and server.status.reason.message)
                RESTARTS.inc()
            async with run.timed():
                await self._ensure_service(server, run)

    async def _ensure_service(self, server: Server, run: Run) -> None:
        spec = ServiceSpec(
            name=server.name,
            owner=server.spec.owner,
            hardware=run.hardware,
            image=server.status.image,
            trace_id=tracing.trace_id(),
            **dict(server.spec.predictor),
        )
        # A wake skips the queue for this machine's cores, because a user's request is waiting.
        lease = cores.shared_lease(run, wait=server.status.phase is not Phase.ASLEEP)
        async with lease, reporting_damage(self._bus, spec.config.artifact):
            await run.progress("Starting the predictor")
            with reporting_progress(run) as on_step:
                await self._runtime.ensure_service(spec, on_step)
        await self._update(server, lambda last: last.with_status(starts=server.status.starts + 1))

    async def _record_failed_start(self, server: Server, cause: Exception) -> None:
        """Mark the server as unhealthy, and set the time of the next start. An outage does not count as a start."""
        error = classify(cause, self._settings)
        log.warning("The predictor did not start", server=server.name, error=error.message)
        counts = not (isinstance(error, OutageError) or is_outage(cause))
        starts = server.status.starts + counts
        delay = backoff(starts, self._settings) if counts else self._settings.retry_delay_max
        retry_at = now() + timedelta(seconds=delay)
        await self._update(server, lambda last: last.with_status(starts=starts, retry_at=retry_at))
        await self._set_phase(server, Phase.UNHEALTHY, error.reason(), None)
        if counts:
            await self._runtime.delete(_workload(server))

    async def _run(self, attached: AttachedRun) -> Run:
        return await Run.of(self._bus, self._settings, RunEvent(**dict(attached)), StageName.DEPLOY)

    async def _update(self, server: Server, change: Callable[[Server], Server]) -> Server | None:
        return await update_server(self._bus, server.name, change)


def _workload(server: Server) -> Workload:
    return Workload(kind="service", name=server.name, owner=server.spec.owner)
