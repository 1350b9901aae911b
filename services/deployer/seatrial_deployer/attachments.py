"""Attaches a run to a server, and releases it. Neither restarts anything."""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import replace

import aiohttp
from pydantic_core import to_json

from seatrial_common.contract.events import EndpointMoved, StageName
from seatrial_common.contract.predict import LORA_FAMILIES, variant_uri
from seatrial_common.contract.results import DeployResult, QuantizeResult
from seatrial_common.errors import FinalError, NotReadyError, PlatformError
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.reports import Failure
from seatrial_common.queries.outcomes import current_outcome
from seatrial_common.stages.run import Run
from seatrial_common.stages.waking import Attachment
from seatrial_common.storage.store import Store
from seatrial_deployer.servers import Server, Servers, Tenant, change_servers, records_of
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.port import Runtime, ServiceSpec, Vitals
from seatrial_runtimes.specs import service_spec, workload_of

_RETURN_SECONDS = 120
_SILENT_SECONDS = 60


class Attachments:
    def __init__(self, bus: Bus, runtime: Runtime, budget: Budget, store: Store) -> None:
        self._bus = bus
        self._runtime = runtime
        self._budget = budget
        self._store = store

    async def server_of(self, run: Run, image: str | None = None) -> Server:
        """The one that it has joined, or joins now."""
        attachment = await run.get(Attachment)
        group = await self._bus.get(Servers, key=attachment.key) if attachment else None
        if group and (server := group.serving(tenant_of(run))):
            return server
        own = await _own_spec(run, image)
        if attachment is None and (await run.status()).flow_seq is None:
            return Server.of(own, None, run.submission.hardware)
        shares = not run.submission.dedicated and run.hardware.download == "s3"  # Otherwise it has no keys to S3.
        chosen = Attachment(submission_id=run.id, run=run.number, key=_key_of(run, own, shares))
        key = (attachment or (await self._bus.append_once(chosen)).event).key
        founded = Server.of(await self._shared(run, own) if shares else own, key, run.submission.hardware)
        group = await change_servers(self._bus, key, lambda group: group.joined_by(founded, own.config))
        if (server := group.serving(tenant_of(run))) is None:
            raise FinalError("released", "The run has been released.", "Redeploy.")
        if attachment and await run.get(EndpointMoved):  # The servers' record was lost, so this one is new.
            await self._store_record(run, server)
        return server

    async def load(self, run: Run, server: Server, endpoint: str) -> None:
        """Stores the run's record, and has one replica load it, so that its faults show now."""
        if server.config.variants is None:
            return
        await self._store_record(run, server)
        url = f"{self._runtime.reachable(endpoint)}/healthz"
        try:
            failure = await self._failure_to_load(server, url)
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError) as error:
            message = f"The server does not take the run: {type(error).__name__} {error}"
            remedy = "Check that the deployer may reach it, and that its image is of this version. Then redeploy."
            raise NotReadyError(
                "predictor_unreachable", message, remedy, waiting="predictor", seconds=_RETURN_SECONDS
            ) from None
        if failure:
            raise failure.error()

    async def release(self, run: Run) -> None:
        if (attachment := await run.get(Attachment)) is None:
            own = workload_of(run.submission, run.number, StageName.DEPLOY)
            await self._budget.remove(self._runtime, own)
        else:
            await self.leave(attachment.key, tenant_of(run))

    async def leave(self, key: str, tenant: Tenant) -> None:
        """Each step is done before the record forgets that it is needed."""
        group = await self._bus.get(Servers, key=key)
        if group and (server := group.serving(tenant)):
            await self._unload(server, tenant)
        for server in (await change_servers(self._bus, key, lambda group: group.left_by(tenant))).servers:
            if not server.runs:
                await self.remove(server)

    async def remove(self, server: Server) -> None:
        await self._budget.remove(self._runtime, server.workload)
        if records := server.config.variants:
            await asyncio.to_thread(self._store.remove, records)
        if server.key:
            await change_servers(self._bus, server.key, lambda group: group.without(server))

    async def _failure_to_load(self, server: Server, url: str) -> Failure | None:
        """A load may take long. But a frozen server that has no deployed run is watched by no one else."""
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=_SILENT_SECONDS)
        while True:
            try:
                async with aiohttp.request("GET", url, timeout=timeout) as answer:
                    return None if answer.ok else Failure.model_validate((await answer.json())["failure"])
            except aiohttp.SocketTimeoutError:
                if await self._runtime.check_service(server.name) is Vitals.STUCK:
                    await self._runtime.delete(server.workload)
                    raise PlatformError("predictor_stuck", "The server has frozen.", "Redeploy.") from None

    async def _store_record(self, run: Run, server: Server) -> None:
        if prefix := server.config.variants:
            record = (await _own_spec(run)).config.model_dump_json().encode()
            await asyncio.to_thread(self._store.put, variant_uri(prefix, run.name), record)

    async def _unload(self, server: Server, tenant: Tenant) -> None:
        """A replica that this does not reach finds out by itself."""
        if (prefix := server.config.variants) is None or server.runs == [tenant]:
            return
        await asyncio.to_thread(self._store.delete, variant_uri(prefix, tenant.name))
        if (service := await self._runtime.inspect_service(server.name)) and service.endpoint:
            url = self._runtime.reachable(server.endpoint_of(tenant, service.endpoint))
            with suppress(aiohttp.ClientError, TimeoutError):
                async with aiohttp.request("DELETE", url, timeout=aiohttp.ClientTimeout(5)):
                    pass

    async def _shared(self, run: Run, own: ServiceSpec) -> ServiceSpec:
        takes_adapters = (await run.result(QuantizeResult)).model_type in LORA_FAMILIES
        changes = {
            "variants": records_of(run, self._store),
            "founder": run.name,
            "adapter": None,
            "max_adapter_rank": max(own.config.max_adapter_rank, run.hardware.max_adapter_rank * takes_adapters),
        }
        return replace(own, config=own.config.model_copy(update=changes))


def tenant_of(run: Run) -> Tenant:
    return Tenant(submission_id=run.id, run=run.number)


async def _own_spec(run: Run, image: str | None = None) -> ServiceSpec:
    """As if it had a server to itself."""
    workload = workload_of(run.submission, run.number, StageName.DEPLOY)
    deployed = await current_outcome(run.bus, StageName.DEPLOY, run.id, run.number)
    if image is None and deployed and deployed.event.result:
        image = DeployResult.model_validate(deployed.event.result).image
    return service_spec(run.submission, workload, run.hardware, await run.result(QuantizeResult), image)


def _key_of(run: Run, own: ServiceSpec, shares: bool) -> str:
    """A run has the artifact and the reward model's commit only once it has shown that it may read them.

    A server downloads the reward model at each start, so runs share one only if they share the token for that.
    """
    config = own.config
    alike = [config.artifact, run.submission.hardware, config.engine, config.num_gpus, run.hardware.image]
    alike += [config.reward_repo, config.reward_commit, *own.secrets.values()]
    return hashlib.sha256(to_json(alike if shares else own.owner)).hexdigest()[:32]
