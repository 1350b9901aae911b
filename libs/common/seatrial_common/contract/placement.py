"""What a hardware profile asks of a cluster."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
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


class Resources(Record):
    num_gpus: NonNegativeInt = 1
    cpus: Cpus = "4"
    memory: Bytes = "32Gi"
    disk: Bytes | None = None
    """Scratch space to reserve on the node."""


class Toleration(Record):
    key: str | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Placement(Resources):
    """Its own resources are one predictor's. The quantizer's are in `job`."""

    job: Resources = Resources(memory="16Gi")
    pool: str = Field(default="default", pattern=LABEL_PATTERN)
    """The GPU budget that it draws on."""
    gpu_type: LabelValue | None = None
    preferred_gpu_type: LabelValue | None = None
    image: str | None = None
    priority_class_name: str | None = None
    labels: dict[LabelKey, LabelValue] = Field(default={})
    tolerations: list[Toleration] = Field(default=[])
    min_replicas: NonNegativeInt = 1
    max_replicas: PositiveInt = 1
    initial_scale: PositiveInt | None = None
    concurrency_limit: PositiveInt | None = None
    target_latency: PositiveFloat | None = None
    download: Literal["s3", "storage-initializer"] = "s3"

    @field_validator("labels")
    @classmethod
    def _not_ours(cls, labels: dict[str, str]) -> dict[str, str]:
        if taken := [key for key in labels if key.startswith(_RESERVED)]:
            raise ValueError(f"{taken[0]} is Seatrial's own")
        return labels

    @model_validator(mode="after")
    def _within_max_replicas(self) -> Self:
        if max(self.min_replicas, self.initial_scale or 0) > self.max_replicas:
            raise ValueError("min_replicas and initial_scale should be at most max_replicas")
        return self
