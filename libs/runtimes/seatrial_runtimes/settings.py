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
    """`local` or `kubernetes`."""
    gpu_budgets: dict[str, NonNegativeInt] = Field(default={})
    """JSON: how many GPUs each pool may use. One that is left out has no limit, or on one machine all its GPUs."""

    memory_budget: Annotated[ByteSize, Field(gt=0)] | None = None
    """Local: the memory that predictors without a GPU share. By default 3/4 of the machine's, or the container's."""

    local_host: str = "127.0.0.1"
    """Local: the address in a predictor's endpoint."""
    local_bind: str | None = None
    """Local: the address on which predictors listen, if it is not `SEATRIAL_LOCAL_HOST`."""
    local_ports: str | None = Field(default=None, pattern=r"^\d{2,5}-\d{2,5}$")
    """Local: the ports that predictors may take, such as `8100-8119`."""

    warm_start: bool = True
    """Local: `seatrial up` keeps torch loaded in one process, and forks jobs and predictors from it."""
    namespace: str = Field(default="default", pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    """Kubernetes: where Jobs and predictors go."""
    installation: str = Field(default="seatrial", pattern=LABEL_PATTERN)
    """Kubernetes: labels what this installation creates. It touches nothing else."""
    kserve_mode: Annotated[Literal["Standard", "Knative", "None"], BeforeValidator(str.capitalize)] = "Standard"
    """Kubernetes: KServe's `Standard` or `Knative`, or `None` for a plain Deployment and Service."""
    knative_features: list[KnativeFeature] = Field(default=[])
    """Kubernetes: JSON list of the `kubernetes.podspec-*` features that Knative has enabled."""
    cpu_image: str = f"seatrial-cpu:{_VERSION}"
    """Kubernetes: the image of workloads without a GPU."""
    gpu_image: str = f"seatrial-gpu:{_VERSION}"
    """Kubernetes: the image of workloads with a GPU."""
    gpu_type_label: str = "nvidia.com/gpu.product"
    """Kubernetes: the node label that `gpu_type` is matched against."""
    workload_service_account: str | None = None
    """Kubernetes: the service account of Jobs and predictors."""
    workload_env: dict[str, str] = Field(default={})
    """Kubernetes: JSON: more variables for Jobs and predictors. The quantizer needs any `HF_ENDPOINT` itself too."""
    s3_secret_name: str | None = None
    """Kubernetes: the Secret with workloads' `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`."""
    hub_secret_name: str | None = None
    """Kubernetes: the Secret whose `token` reads the Hub for submissions that name none."""
    prometheus_url: str | None = None
    """Kubernetes: where KEDA reads predictors' open requests and latency, to scale them."""
    schedule_patience: NonNegativeFloat = 300
    """Seconds for which a pod may wait for room on a node, or a local workload for another pool's GPU."""
    drain_seconds: NonNegativeInt = 5
    """Kubernetes: seconds for which a predictor that is to stop still takes requests, while its Service drops it."""
    node_autoscaling: bool = False
    """Kubernetes: wait out `SEATRIAL_SCHEDULE_PATIENCE` also for a kind of node that is absent, as it may come."""

    @model_validator(mode="after")
    def _pools_exist(self) -> Self:
        if unknown := set(self.gpu_budgets) - {profile.pool for profile in self.profiles.values()}:
            raise ValueError(f"gpu_budgets: no hardware profile has the pool {min(unknown)}")
        return self
