"""Chooses and configures the runtime."""

from importlib.metadata import version
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, NonNegativeFloat, NonNegativeInt, model_validator

from seatrial_common.contract.names import LABEL_PATTERN
from seatrial_common.settings import HardwareSettings, StoreSettings

_VERSION = version("seatrial")

KnativeFeature = Literal[
    "affinity",
    "nodeselector",
    "persistent-volume-claim",
    "persistent-volume-write",
    "priorityclassname",
    "runtimeclassname",
    "securitycontext",
    "tolerations",
    "volumes-csi",
    "volumes-hostpath",
]


class RuntimeSettings(HardwareSettings, StoreSettings):
    runtime: Annotated[Literal["local", "kubernetes"], BeforeValidator(str.lower)] = "local"
    """Where jobs and predictors run: as `local` processes, or on `kubernetes`."""
    gpu_budgets: dict[str, NonNegativeInt] = Field(default={})
    """The number of GPUs that each pool may use, as a JSON object. A pool that is left out has no limit on Kubernetes,
    and may use all the GPUs of a single machine."""

    memory_budget: Annotated[ByteSize, Field(gt=0)] | None = None
    """The memory that all predictors without a GPU may use together. By default, three quarters of the machine's or the
    container's memory."""

    local_host: str = "127.0.0.1"
    """The address that appears in predictors' endpoints."""
    local_bind: str | None = None
    """The address on which predictors listen, if it is not `SEATRIAL_LOCAL_HOST`."""
    local_ports: str | None = Field(default=None, pattern=r"^\d{2,5}-\d{2,5}$")
    """The range of ports that predictors may use, such as `8100-8119`."""

    warm_start: bool = True
    """Whether `seatrial up` keeps torch loaded in one process, and forks jobs and predictors from it to start them
    faster."""
    namespace: str = Field(default="default", pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    """The namespace in which Jobs and predictors are created."""
    installation: str = Field(default="seatrial", pattern=LABEL_PATTERN)
    """The label value that marks the objects of this installation. Seatrial leaves all other objects alone."""
    kserve_mode: Annotated[Literal["Standard", "Knative", "None"], BeforeValidator(str.capitalize)] = "Standard"
    """How predictors are deployed: in KServe's `Standard` or `Knative` mode, or with `None` as a plain Deployment and
    Service."""
    knative_features: list[KnativeFeature] = Field(default=[])
    """The `kubernetes.podspec-*` features that are enabled in Knative, as a JSON list."""
    cpu_image: str = f"seatrial-cpu:{_VERSION}"
    """The image for Jobs and predictors without a GPU."""
    gpu_image: str = f"seatrial-gpu:{_VERSION}"
    """The image for Jobs and predictors with a GPU."""
    gpu_type_label: str = "nvidia.com/gpu.product"
    """The node label that a hardware profile's `gpu_type` is matched against."""
    workload_service_account: str | None = None
    """The service account of Jobs and predictors."""
    workload_env: dict[str, str] = Field(default={})
    """Extra environment variables for Jobs and predictors, as a JSON object. If you set `HF_ENDPOINT` here, set it for
    the quantizer service too."""
    s3_secret_name: str | None = None
    """The Secret that gives Jobs and predictors their `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`."""
    hub_secret_name: str | None = None
    """The Secret whose `token` is the Hub token for submissions that do not name one."""
    prometheus_url: str | None = None
    """The Prometheus server from which KEDA reads predictors' open requests and latency, in order to scale them."""
    schedule_patience: NonNegativeFloat = 300
    """The seconds that a pod may wait for room on a node. On one machine, the seconds that a workload may wait for a
    GPU that another pool is using."""
    drain_seconds: NonNegativeInt = 5
    """The seconds for which a stopping predictor still takes requests, while Kubernetes removes it from its Service."""
    node_autoscaling: bool = False
    """Whether the cluster adds nodes on demand. If so, a pod waits `SEATRIAL_SCHEDULE_PATIENCE` even when no node of
    its kind exists yet."""

    @model_validator(mode="after")
    def _pools_exist(self) -> Self:
        if unknown := set(self.gpu_budgets) - {profile.pool for profile in self.profiles.values()}:
            raise ValueError(f"gpu_budgets: no hardware profile has the pool {min(unknown)}")
        return self
