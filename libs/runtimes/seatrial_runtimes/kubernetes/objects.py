"""The parts of Kubernetes objects that the adapter reads."""

from datetime import datetime
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, protected_namespaces=())


class Metadata(Part):
    name: str
    uid: str
    labels: dict[str, str] = Field(default={})
    deletion_timestamp: datetime | None = None


class Object(Part):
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
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None


class State(Part):
    waiting: Detail | None = None
    running: Detail | None = None
    terminated: Detail | None = None


class ContainerStatus(Part):
    name: str
    state: State = State()
    last_state: State = State()
    restart_count: int = 0


class PodStatus(Conditions):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    init_container_statuses: list[ContainerStatus] = Field(default=[])
    container_statuses: list[ContainerStatus] = Field(default=[])


class Pod(Object):
    PATH = "/api/v1/namespaces/{namespace}/pods"

    status: PodStatus = PodStatus()


class Job(Object):
    PATH = "/apis/batch/v1/namespaces/{namespace}/jobs"

    status: Conditions = Conditions()


class ClusterEvent(Object):
    PATH = "/api/v1/namespaces/{namespace}/events"

    message: str = ""


class Secret(Object):
    PATH = "/api/v1/namespaces/{namespace}/secrets"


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


class ServiceShape(Part):
    predictor: Predictor = Predictor()


class InferenceService(Object):
    PATH = "/apis/serving.kserve.io/v1beta1/namespaces/{namespace}/inferenceservices"

    spec: ServiceShape = ServiceShape()
    status: ServiceStatus = ServiceStatus()
