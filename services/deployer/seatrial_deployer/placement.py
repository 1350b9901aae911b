"""Chooses the server for a run: one that it can share, or else a new one."""

import hashlib

from pydantic_core import to_json

from seatrial_common.contract.events import Released, StageName, StatusChanged
from seatrial_common.contract.predict import LORA_FAMILIES
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.errors import FinalError
from seatrial_common.messaging.leases import Lease
from seatrial_common.queries.server_tokens import token_seed
from seatrial_common.queries.servers import all_servers, server_of, update_server
from seatrial_common.records.artifacts import PreflightRecord
from seatrial_common.records.indexes import IndexEntry
from seatrial_common.records.predictors import PredictorSpec, predictor_spec
from seatrial_common.records.servers import AttachedRun, Server, ServerChoice, ServerSpec
from seatrial_common.records.workloads import Owner
from seatrial_common.stages.run import Run
from seatrial_common.storage.store import Store
from seatrial_runtimes.settings import RuntimeSettings
from seatrial_runtimes.shares import with_gpu_share
from seatrial_runtimes.specs import workload_of


async def place(run: Run, store: Store, settings: RuntimeSettings) -> Server | None:
    """Return the run's server, adding the run to one if it has none, or None if the chosen one is being deleted."""
    server = await server_of(run.bus, run.id, run.number)
    if server and run.name in server.spec.runs_in("joining", "loaded"):
        return server
    if await run.get(Released):
        raise FinalError("released", "The run has been released.", "Redeploy.")
    quantized = await run.result(QuantizeResult)
    run_predictor = predictor_spec(run.submission, run.number, run.hardware, quantized)
    if preflight := await run.get(PreflightRecord):
        run_predictor = with_gpu_share(run_predictor, preflight.survey, run.hardware, settings)
    status = await run.bus.last(StatusChanged, submission_id=run.id)
    attached = AttachedRun(submission_id=run.id, run=run.number)
    spec = ServerSpec(
        owner=workload_of(run.submission, run.number, StageName.DEPLOY).owner,
        hardware=run.submission.hardware,
        predictor=run_predictor,
        queued_at=status.seq if status else 0,
        runs={run.name: attached},
    )
    if run.submission.dedicated or run.hardware.download != "s3":  # A shared server reads its runs' settings from S3.
        return await _create(run, Server(name=run.name, spec=spec))
    key = _sharing_key(run, run_predictor)
    async with Lease(run.bus, f"placement.{key}").when_free(0.02):  # Runs that come together must find one server.
        matching = [each for each in await all_servers(run.bus) if each.spec.sharing_key == key]
        usable = [each for each in matching if run.name in each.spec.runs or each.has_room_for(run_predictor.config)]
        if server := max(usable, key=lambda each: run.name in each.spec.runs, default=None):
            await _record_choice(run, server)
            server = await update_server(run.bus, server.name, lambda last: last.with_run(run.name, attached))
            return server if server and run.name in server.spec.runs else None
        server = _new_shared_server(run, spec.model_copy(update={"sharing_key": key}), quantized, store)
        await run.bus.append_once(IndexEntry(index="server", key=server.spec.owner.uid, submission_id=run.id))
        return await _create(run, server)


async def _create(run: Run, server: Server) -> Server | None:
    await _record_choice(run, server)
    stored = (await run.bus.append_once(server.with_token(await token_seed(run.bus)))).event
    return stored if run.name in stored.spec.runs else None


async def _record_choice(run: Run, server: Server) -> None:
    await run.bus.put(ServerChoice(submission_id=run.id, run=run.number, server=server.name))


def _new_shared_server(run: Run, spec: ServerSpec, quantized: QuantizeResult, store: Store) -> Server:
    """Describe a server that others may join. Its name, labels and config do not name the run that starts it."""
    uid = hashlib.sha256(f"{run.submission.uid}.{run.number}".encode()).hexdigest()[:12]
    name = f"server-{uid}"
    prefix = store.uri(f"servers/{name}/")
    rank = run.hardware.max_adapter_rank if quantized.model_type in LORA_FAMILIES else 0
    predictor = spec.predictor.with_config(
        submission_id=None,
        system_prompt=None,
        variants=prefix,
        adapter=None,
        max_adapter_rank=max(rank, spec.predictor.config.max_adapter_rank),
    )
    changes = {"owner": Owner(uid=uid, stage=StageName.DEPLOY), "predictor": predictor, "prefix": prefix}
    return Server(name=name, spec=spec.model_copy(update=changes))


def _sharing_key(run: Run, run_predictor: PredictorSpec) -> str:
    """Digest what runs must have in common to share a server.

    A run has the artifact and the reward model's commit only once it has shown that it may read them. A server
    downloads the reward model at each start, so runs share one only if they also share the token for that.
    """
    config = run_predictor.config
    shared = [config.artifact, run.submission.hardware, config.engine, config.num_gpus, run.hardware.image]
    shared += [config.reward_repo, config.reward_commit, *run_predictor.secrets.values()]
    return hashlib.sha256(to_json(shared)).hexdigest()[:32]
