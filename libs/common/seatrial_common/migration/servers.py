"""Gives every model server of an earlier release a `Server` record, under the name and owner that it runs with.

b125209 kept the servers of one artifact together in a `Servers` record. 9eae7c7 gave each run a server and no record.
"""

from contextlib import suppress
from functools import partial
from typing import Any, Literal

from nats.js.errors import NotFoundError
from pydantic_core import to_json

from seatrial_common.contract.base import Event, Record
from seatrial_common.contract.control import DeadLetter
from seatrial_common.contract.events import EndpointMoved, Outcome, Reason, Released, RunEvent, StageName, StatusChanged
from seatrial_common.contract.names import service_name
from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.contract.results import QuantizeResult
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Submission
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.servers import all_servers
from seatrial_common.records.converters import read_record
from seatrial_common.records.predictors import PredictorSpec, predictor_spec
from seatrial_common.records.servers import AttachedRun, Phase, Server, ServerChoice, ServerSpec, ServerStatus
from seatrial_common.records.workloads import Owner
from seatrial_common.settings import ServiceSettings

_UNUSED_DURABLES = ("reconcile", "head-start")


class _OldServer(Record):
    name: str
    owner: Owner
    hardware: str
    config: dict[str, Any]
    secrets: dict[str, str]
    image: str | None
    download_bytes: int
    memory: int
    runs: list[AttachedRun]
    state: Literal["awake", "asleep", "waking"]
    why_asleep: Reason | None
    handover: str | None = None
    """Where a predictor that had a head start reads its config, each time that its pod starts."""


class _OldServers(Event):
    SUBJECT = "seatrial.control.servers.{key}"
    STREAM = "CONTROL"

    key: str
    servers: list[_OldServer]


class _HeadStart(RunEvent):
    SUBJECT = "seatrial.index.expected.{submission_id}.{run}"


async def migrate_servers(bus: Bus, settings: ServiceSettings) -> None:
    for group in await bus.latest(_OldServers):
        for old in group.servers:
            await _store(bus, await _converted(bus, old, group.key))
        await bus.forget(group)

    servers = await all_servers(bus)
    known = {server.name for server in servers}
    known |= {name for server in servers for name in server.spec.runs_in("loaded", "leaving")}
    for status in await bus.latest(StatusChanged):
        last_run = status.run - (status.status is Status.TORNDOWN) if status.kind == "model" else 0
        for run in range(1, last_run + 1):
            name = service_name(status.submission_id, run)
            if name not in known and (server := await _unrecorded(bus, settings, status.submission_id, run)):
                await _store(bus, server)

    for durable in _UNUSED_DURABLES:
        for stream, name in ((Event.STREAM, durable), ("CONTROL", f"{durable}-replay")):
            with suppress(NotFoundError):
                await bus.retry_during_outage(partial(bus.js.delete_consumer, stream, name))
        async for letter in bus.history(DeadLetter, consumer=durable):
            await bus.forget(letter.event)


async def _converted(bus: Bus, old: _OldServer, key: str) -> Server:
    """Convert a server of b125209. One that has served no run yet may still wait for its config, so it is replaced."""
    runs = {service_name(each.submission_id, each.run): await _with_state(bus, each) for each in old.runs}
    has_served = any([await bus.exists(EndpointMoved, submission_id=it.submission_id, run=it.run) for it in old.runs])
    config = read_record(PredictorConfig, to_json(old.config))
    predictor = PredictorSpec(config=config, secrets=old.secrets, download_bytes=old.download_bytes, memory=old.memory)
    spec = ServerSpec(
        owner=old.owner,
        hardware=old.hardware,
        predictor=predictor.with_config(submission_id=None) if config.variants else predictor,
        sharing_key=key if config.variants else None,
        prefix=config.variants or (old.handover and old.handover.removesuffix("_server.json")),
        runs=runs if has_served else {},
        awake=old.state != "asleep",
    )
    phase = Phase.RUNNING if old.state == "awake" else Phase.ASLEEP
    status = ServerStatus(phase=phase, reason=old.why_asleep, image=old.image, attached=spec.runs_in("loaded"))
    return Server(name=old.name, spec=spec, status=status)


async def _unrecorded(bus: Bus, settings: ServiceSettings, submission_id: str, run: int) -> Server | None:
    """Describe the workload that a run may have under its own name: a server of 9eae7c7, or a head start.

    Unless it is serving the run, no run stays in the record. The controller then deletes the workload and its
    claim, and `deploy` begins afresh.
    """
    where = {"submission_id": submission_id, "run": run}
    if await bus.exists(Outcome, stage=StageName.TEARDOWN, **where):
        return None
    submission = await bus.get(Submission, submission_id=submission_id)
    quantized, deployed = [await bus.get(Outcome, stage=each, **where) for each in ("quantize", "deploy")]
    artifact = quantized.result if quantized else None
    if submission is None or not (artifact or await bus.exists(_HeadStart, **where)):
        return None
    name = service_name(submission_id, run)
    attached = await _with_state(bus, AttachedRun(submission_id=submission_id, run=run))
    owner = Owner(submission_id=submission_id, uid=submission.uid, run=run, stage=StageName.DEPLOY)
    if attached.state != "loaded":
        nothing = PredictorSpec(config=PredictorConfig(artifact=""))
        leaving = {name: attached} if attached.state == "leaving" else {}  # So that its teardown waits for this.
        spec = ServerSpec(owner=owner, hardware=submission.hardware, predictor=nothing, runs=leaving)
        return Server(name=name, spec=spec)
    hardware = settings.profiles.get(submission.hardware) or settings.default_profile
    predictor = predictor_spec(submission, run, hardware, QuantizeResult.model_validate(artifact))
    image = deployed.result.get("image") if deployed and deployed.result else None
    return Server(
        name=name,
        spec=ServerSpec(owner=owner, hardware=submission.hardware, predictor=predictor, runs={name: attached}),
        status=ServerStatus(phase=Phase.RUNNING, image=str(image) if image else None, attached=[name]),
    )


async def _with_state(bus: Bus, run: AttachedRun) -> AttachedRun:
    where = {"submission_id": run.submission_id, "run": run.run}
    if await bus.exists(Released, **where):
        return run.model_copy(update={"state": "leaving"})
    return run.model_copy(update={"state": "loaded"}) if await bus.exists(EndpointMoved, **where) else run


async def _store(bus: Bus, server: Server) -> None:
    for run in server.spec.runs.values():
        await bus.put(ServerChoice(submission_id=run.submission_id, run=run.run, server=server.name))
    await bus.append_once(server)
