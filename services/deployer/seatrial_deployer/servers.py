"""The servers, and which runs each has. Joining, leaving and sleeping are each a compare-and-set on one record."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field

from seatrial_common.contract.base import Event, Record
from seatrial_common.contract.events import Reason
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.names import service_name
from seatrial_common.contract.predict import RUNS_PATH, PredictorConfig
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.workloads import Owner
from seatrial_common.stages.run import Run
from seatrial_common.stages.waking import Attachment
from seatrial_common.storage.store import Store
from seatrial_common.telemetry import tracing
from seatrial_runtimes.port import ServiceSpec, Workload

MAX_RUNS = 1000
"""Of one server."""


class Tenant(Record):
    submission_id: str
    run: int

    @property
    def name(self) -> str:
        return service_name(self.submission_id, self.run)


class Server(Record):
    """It holds all that any of its runs needs to start it again. One whose last run has left is never joined."""

    key: str | None
    """Null for a run that the first release began: it has its server to itself, and no record."""
    name: str
    owner: Owner
    """The run that it is named after, which may have ended."""
    hardware: str
    config: PredictorConfig
    secrets: dict[str, str]
    image: str | None
    download_bytes: int
    memory: int
    runs: list[Tenant]
    state: Literal["awake", "asleep", "waking"] = "awake"
    why_asleep: Reason | None = None

    @classmethod
    def of(cls, spec: ServiceSpec, key: str | None, hardware: str) -> Self:
        founder = Tenant(submission_id=spec.owner.submission_id, run=spec.owner.run)
        return cls.model_validate({**vars(spec), "key": key, "hardware": hardware, "runs": [founder]})

    @property
    def workload(self) -> Workload:
        return Workload(kind="service", name=self.name, owner=self.owner)

    def spec(self, hardware: HardwareProfile) -> ServiceSpec:
        spec = ServiceSpec(name=self.name, owner=self.owner, hardware=hardware, config=self.config, image=self.image)
        sizes = replace(spec, download_bytes=self.download_bytes, memory=self.memory)
        return replace(sizes, secrets=self.secrets, trace_id=tracing.trace_id())

    def endpoint_of(self, tenant: Tenant, root: str) -> str:
        return f"{root}{RUNS_PATH}{tenant.name}" if self.config.variants else root

    def has_room_for(self, wanted: PredictorConfig) -> bool:
        """vLLM takes the GPU's memory that is left after the largest adapter, and the reward model's largest batch."""
        ours = self.config
        fits = wanted.max_adapter_rank <= ours.max_adapter_rank
        if ours.engine == "vllm" and ours.reward_repo:
            fits &= _reward_tokens(wanted) <= _reward_tokens(ours)
        return fits and 0 < len(self.runs) < MAX_RUNS


class Servers(Event):
    """Those for one artifact, hardware profile and reward model."""

    SUBJECT = "seatrial.control.servers.{key}"
    STREAM = "CONTROL"

    key: str
    servers: list[Server] = Field(default=[])

    def serving(self, tenant: Tenant) -> Server | None:
        return next((server for server in self.servers if tenant in server.runs), None)

    def owned_by(self, owner: Owner) -> Server | None:
        return next((server for server in self.servers if server.owner == owner), None)

    def joined_by(self, founded: Server, wanted: PredictorConfig) -> "Servers":
        """`founded` is the server that the run would start, if none has room for it."""
        (tenant,) = founded.runs
        if self.serving(tenant) or self.owned_by(founded.owner):
            return self
        if host := next((server for server in self.servers if server.has_room_for(wanted)), None):
            return self.changed(host, runs=[*host.runs, tenant])
        return Servers(key=self.key, servers=[*self.servers, founded])

    def left_by(self, tenant: Tenant) -> "Servers":
        host = self.serving(tenant)
        return self.changed(host, runs=[each for each in host.runs if each != tenant]) if host else self

    def changed(self, server: Server, **changes: object) -> "Servers":
        servers = [each.model_copy(update=changes) if each.owner == server.owner else each for each in self.servers]
        return Servers(key=self.key, servers=servers)

    def without(self, server: Server) -> "Servers":
        return Servers(key=self.key, servers=[each for each in self.servers if each.owner != server.owner])


def records_of(run: Run, store: Store) -> str:
    """The prefix for what the server that this run starts must read."""
    return store.uri(f"servers/{run.name}-{run.submission.uid}/")


async def change_servers(bus: Bus, key: str, change: Callable[[Servers], Servers]) -> Servers:
    """The change must do nothing when it is made a second time."""

    def decide(last: Servers | None) -> Servers | None:
        before = last or Servers(key=key)
        return None if (after := change(before)) == before else after

    stored = await bus.update(Servers, decide, key=key)
    if stored and not stored.event.servers:
        await bus.forget_up_to(stored)
    return stored.event if stored else Servers(key=key)


async def as_it_stands(bus: Bus, server: Server) -> Server | None:
    """None once its last run has left."""
    if server.key is None:
        return server
    group = await bus.get(Servers, key=server.key)
    found = group.owned_by(server.owner) if group else None
    return found if found and found.runs else None


async def all_servers(bus: Bus) -> list[Server]:
    groups = {stored.event.key: stored.event async for stored in bus.history(Servers)}
    return [server for group in groups.values() for server in group.servers]


def _reward_tokens(config: PredictorConfig) -> int:
    params = config.generation_params
    return params.best_of * (params.max_input_tokens + params.max_output_tokens)


async def servers_of(run: Run) -> Servers | None:
    """Those among which it has one, or had."""
    attachment = await run.get(Attachment)
    return await run.bus.get(Servers, key=attachment.key) if attachment else None
