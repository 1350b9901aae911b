"""The resources and scheduling settings that a hardware profile requests from a cluster."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    TypeAdapter,
    field_validator,
    model_validator,
)

from seatrial_common.contract.base import Record
from seatrial_common.contract.names import LABEL_PATTERN

_NAME = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
_RESERVED = ("seatrial/", "app.kubernetes.io/managed-by")

Cpus = Annotated[str, BeforeValidator(str), StringConstraints(pattern=r"^(\d+m|\d+(\.\d+)?)$")]
Bytes = Annotated[str, StringConstraints(pattern=r"^\d+(\.\d+)?[MGT]i?$")]
LabelKey = Annotated[str, StringConstraints(pattern=rf"^([a-z0-9.-]{{1,253}}/)?{_NAME}$")]
LabelValue = Annotated[str, StringConstraints(pattern=rf"^({_NAME})?$")]

OWN_VOLUMES = ("scratch", "shm", "artifact-cache")


def in_bytes(quantity: str) -> int:
    return TypeAdapter(ByteSize).validate_python(f"{quantity}B")


def in_gibibytes(size: int) -> str:
    return f"{size // 2**30 + 1}Gi"


def in_cores(quantity: str) -> float:
    return int(quantity[:-1]) / 1000 if quantity.endswith("m") else float(quantity)


class Resources(Record):
    num_gpus: NonNegativeInt = 1
    cpus: Cpus = "4"
    memory: Bytes = "32Gi"
    disk: Bytes | None = None
    """The scratch space to reserve on the node, which is also its limit. By default, what the work needs."""


class Toleration(Record):
    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class ArtifactCache(Record):
    """Where a node keeps the files that its predictors have fetched."""

    volume: dict[str, JsonValue] = Field(min_length=1, max_length=1)
    """A pod's volume without its name, such as `{"hostPath": {"path": "/var/cache/seatrial"}}`."""
    size: Bytes = "200Gi"


class Placement(Resources):
    """Where a model's pods run. The top-level resources are one predictor's, and `job` holds the quantizer's."""

    job: Resources = Resources(memory="16Gi")
    pool: str = Field(default="default", pattern=LABEL_PATTERN)
    """The GPU budget that this profile draws on."""
    gpu_type: LabelValue | None = None
    preferred_gpu_type: LabelValue | None = None
    gpu_memory: Bytes | None = None
    """The memory of one GPU, for the preflight. By default it comes from a known `gpu_type`, or the local driver."""
    compute_capability: PositiveFloat | None = None
    """The GPUs' compute capability, such as 8.9, for the preflight. By default it is found as `gpu_memory` is."""
    image: str | None = None
    runtime_class_name: str | None = None
    service_account: str | None = None
    node_selector: dict[LabelKey, LabelValue] = Field(default={})
    annotations: dict[LabelKey, str] = Field(default={})
    volumes: list[dict[str, JsonValue]] = Field(default=[])
    volume_mounts: list[dict[str, JsonValue]] = Field(default=[])
    artifact_cache: ArtifactCache | None = None
    priority_class_name: str | None = None
    labels: dict[LabelKey, LabelValue] = Field(default={})
    tolerations: list[Toleration] = Field(default=[])
    min_replicas: NonNegativeInt = 1
    max_replicas: PositiveInt = 1
    initial_scale: PositiveInt | None = None
    concurrency_limit: PositiveInt | None = None
    target_latency: PositiveFloat | None = None
    target_open_requests: PositiveInt = 16
    """The number of open requests per replica above which replicas are added."""
    download: Literal["s3", "storage-initializer"] = "s3"

    @field_validator("labels")
    @classmethod
    def _refuse_reserved_labels(cls, labels: dict[str, str]) -> dict[str, str]:
        if reserved := [key for key in labels if key.startswith(_RESERVED)]:
            raise ValueError(f"{reserved[0]} is Seatrial's own")
        return labels

    @model_validator(mode="after")
    def _mounts_have_volumes(self) -> Self:
        names = [volume.get("name") for volume in self.volumes]
        if not all(isinstance(name, str) and name not in OWN_VOLUMES for name in names):
            raise ValueError(f"volumes: each needs a name, other than {', '.join(OWN_VOLUMES)}")
        if unknown := [mount.get("name") for mount in self.volume_mounts if mount.get("name") not in names]:
            raise ValueError(f"volume_mounts: there is no volume named {unknown[0]}")
        return self

    @model_validator(mode="after")
    def _within_max_replicas(self) -> Self:
        if max(self.min_replicas, self.initial_scale or 0) > self.max_replicas:
            raise ValueError("min_replicas and initial_scale should be at most max_replicas")
        return self
