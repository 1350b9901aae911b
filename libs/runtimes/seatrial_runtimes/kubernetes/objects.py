"""The parts of Kubernetes objects that the adapter reads."""

from datetime import datetime
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Part(BaseModel):
    """The base of any part of an object. It reads camel-case keys, and ignores those that it does not declare."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, protected_namespaces=())


class Metadata(Part):
    name: str
    uid: str
    labels: dict[str, str] = Field(default={})
    annotations: dict[str, str] = Field(default={})
    deletion_timestamp: datetime | None = None


class Object(Part):
    """A Kubernetes object. `PATH` is the API path of its collection."""

    PATH: ClassVar[str]

    metadata: Metadata


class Condition(Part):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Conditions(Part):
    conditions: list[Condition] = Field(default=[])

    def condition(self, kind: str, status: str = "True") -> Condition | None:
        return next((each for each in self.conditions if (each.type, each.status) == (kind, status)), None)


class Detail(Part):
    """The fields of a container's waiting, running or terminated state, or of KServe's last failure."""

    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None


class ContainerState(Part):
    waiting: Detail | None = None
    running: Detail | None = None
    terminated: Detail | None = None


class ContainerStatus(Part):
    name: str
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(Conditions):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    init_container_statuses: list[ContainerStatus] = Field(default=[])
    container_statuses: list[ContainerStatus] = Field(default=[])


class Pod(Object):
    PATH = "/api/v1/namespaces/{namespace}/pods"

    status: PodStatus = PodStatus()

    @property
    def is_live(self) -> bool:
        return self.status.phase not in ("Failed", "Succeeded") and not self.metadata.deletion_timestamp

    @property
    def is_ready(self) -> bool:
        return self.is_live and bool(self.status.condition("Ready"))


class Job(Object):
    PATH = "/apis/batch/v1/namespaces/{namespace}/jobs"

    status: Conditions = Conditions()


class ClusterEvent(Object):
    PATH = "/api/v1/namespaces/{namespace}/events"

    message: str = ""


class Secret(Object):
    PATH = "/api/v1/namespaces/{namespace}/secrets"

    data: dict[str, str] = Field(default={}, repr=False)


class ModelStatus(Part):
    transition_status: str = ""
    last_failure_info: Detail = Detail()


class Address(Part):
    url: str | None = None


class ServiceStatus(Conditions):
    address: Address = Address()
    model_status: ModelStatus = ModelStatus()


class Container(Part):
    image: str | None = None


class Predictor(Part):
    min_replicas: int = 1
    containers: list[Container] = Field(default=[])


class InferenceServiceSpec(Part):
    predictor: Predictor = Predictor()


class Server(Object):
    """An InferenceService or a Deployment, which keeps a predictor's pods running."""

    POD_LABEL: ClassVar[str]
    """Its pods have its name under this label."""

    status: ServiceStatus = ServiceStatus()

    @property
    def image(self) -> str | None:
        raise NotImplementedError

    @property
    def can_scale_to_zero(self) -> bool:
        return False


class InferenceService(Server):
    PATH = "/apis/serving.kserve.io/v1beta1/namespaces/{namespace}/inferenceservices"
    POD_LABEL = "serving.kserve.io/inferenceservice"

    spec: InferenceServiceSpec = InferenceServiceSpec()

    @property
    def image(self) -> str | None:
        return next((container.image for container in self.spec.predictor.containers), None)

    @property
    def can_scale_to_zero(self) -> bool:
        return self.spec.predictor.min_replicas == 0 and bool(self.status.condition("Ready"))


class PodSpec(Part):
    containers: list[Container] = Field(default=[])


class PodTemplate(Part):
    spec: PodSpec = PodSpec()


class DeploymentSpec(Part):
    template: PodTemplate = PodTemplate()


class Deployment(Server):
    PATH = "/apis/apps/v1/namespaces/{namespace}/deployments"
    POD_LABEL = "seatrial/deployment"

    spec: DeploymentSpec = DeploymentSpec()

    @property
    def image(self) -> str | None:
        return next((container.image for container in self.spec.template.spec.containers), None)


class NetworkService(Object):
    """Kubernetes's own Service: a name and an address for a set of pods."""

    PATH = "/api/v1/namespaces/{namespace}/services"


class ScaledObject(Object):
    PATH = "/apis/keda.sh/v1alpha1/namespaces/{namespace}/scaledobjects"
