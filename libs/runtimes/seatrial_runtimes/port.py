"""The interface through which the services run jobs and model services, locally or on Kubernetes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Literal, Protocol

from pydantic import JsonValue

from seatrial_common.contract.base import Record
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.names import UPLOADED_TOKEN
from seatrial_common.contract.predict import PredictorConfig
from seatrial_common.errors import FinalError, SubmissionError
from seatrial_common.process.reports import Step
from seatrial_common.records.workloads import Owner

Kind = Literal["job", "service"]
OnStep = Callable[[Step], Awaitable[None]]


class Workload(Record):
    """Identifies a job or a model service that a runtime has created."""

    kind: Kind
    name: str
    owner: Owner


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What a runtime needs to start any workload."""

    name: str
    owner: Owner
    hardware: HardwareProfile
    secrets: dict[str, str] = field(default_factory=dict)
    """The name of the secret for each environment variable that holds one."""
    trace_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobSpec(Spec):
    module: str
    """Run with `python -m`. It finds its input in `SEATRIAL_INPUT`, and reports through `process.reports`."""
    input: Record
    gpu_share: float = 1
    """The share of its GPU's memory that it has claimed."""


@dataclass(frozen=True, kw_only=True)
class ServiceSpec(Spec):
    config: PredictorConfig
    image: str | None = None
    """Overrides the hardware profile's."""
    fixed_size: bool = False
    """One replica, no autoscaling and no queue limit: what a measurement needs."""
    download_bytes: int = 0
    """The size of the models that it fetches."""
    memory: int = 0
    """The bytes that it is expected to take of one machine's memory."""


@dataclass(frozen=True)
class Service:
    """A model service that exists and has not failed for good."""

    name: str
    """The spec's, unless the runtime had to shorten it."""
    endpoint: str | None
    """None until it is ready."""
    image: str | None = None
    replicas: int = field(default=1, compare=False)
    """The number of replicas that hold their hardware now, ready or not."""
    replicas_url: str | None = field(default=None, compare=False)
    """If it may have several replicas, a URL whose host resolves to each one that is ready."""


class ServiceHealth(Enum):
    """The health of a service that has been ready before."""

    GENERATING = auto()
    ASLEEP = auto()
    """It is scaled to zero, and a request wakes it."""
    STARTING = auto()
    """The runtime is bringing it back by itself."""
    STUCK = auto()
    """It runs and does not generate, or keeps crashing."""


class Runtime(Protocol):
    """Runs workloads. Every call is idempotent, raises typed errors, and touches only what its owner owns."""

    async def run_job(self, spec: JobSpec, on_step: OnStep) -> dict[str, JsonValue]:
        """Start the job or adopt it, and return its result.

        A job outlives a cancelled call and its own success, so that a restarted service finds it.
        One that failed is removed, so that the next call starts afresh.
        """

    async def pause_job(self, name: str) -> None:
        """Keep a job off the cores that it shares with other work, until `run_job` adopts it again."""

    async def ensure_service(self, spec: ServiceSpec, on_step: OnStep) -> Service:
        """Start the service unless it runs already, and wait until it is ready."""

    async def inspect_service(self, name: str) -> Service | None: ...

    def reachable(self, endpoint: str) -> str:
        """Return an endpoint as the calling process must spell it to connect."""

    async def check_service(self, name: str) -> ServiceHealth:
        """Check whether an existing service generates. It may take seconds to be sure that one does not."""

    async def list_workloads(self) -> list[Workload]:
        """List every workload that this installation has created."""

    async def delete(self, workload: Workload) -> None:
        """Delete a workload, and return when it is gone."""

    async def put_secret(self, name: str, value: str, *, new: bool = False) -> None:
        """Store a secret. With `new`, it must not exist yet, and the caller needs no right to change secrets."""

    async def read_secret(self, name: str) -> str | None:
        """Return a secret, or None if there is none. On a cluster the right to do so is given for each name."""

    async def delete_secret(self, name: str) -> None: ...

    async def list_secrets(self) -> dict[str, datetime]:
        """Map each secret that the runtime may list to the time when it was stored."""


def environment(spec: JobSpec | ServiceSpec) -> dict[str, str]:
    """Return the environment variables that tell a workload what to do, in every runtime."""
    payload = spec.input if isinstance(spec, JobSpec) else spec.config
    return {
        "SEATRIAL_INPUT": payload.model_dump_json(),
        **({"SEATRIAL_SUBMISSION_ID": spec.owner.submission_id} if spec.owner.submission_id else {}),
        **({"SEATRIAL_TRACE_ID": spec.trace_id} if spec.trace_id else {}),
    }


def name_taken(name: str) -> FinalError:
    return FinalError(
        "name_taken",
        f"{name} exists already and belongs to someone else, perhaps a submission of an earlier stream.",
        "Submit again to get a new name, or remove it and redeploy.",
    )


def secret_missing(name: str) -> SubmissionError:
    if name.startswith(UPLOADED_TOKEN):
        message = "The Hub token that came with the submission is gone."
        return SubmissionError("secret_missing", message, "Submit it again with its token.")
    return SubmissionError(
        "secret_missing", f"No secret is named {name}.", f"Store it with `seatrial secret set {name}`, then redeploy."
    )
