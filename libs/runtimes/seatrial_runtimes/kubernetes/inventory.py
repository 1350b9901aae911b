"""The Kubernetes objects that only the command line reads, chiefly for `seatrial doctor`."""

from typing import Any

from pydantic import Field

from seatrial_common.contract.placement import Toleration
from seatrial_runtimes.kubernetes.objects import Object, Part


class Taint(Part):
    key: str
    value: str = ""
    effect: str

    def is_tolerated_by(self, toleration: Toleration) -> bool:
        takes_value = toleration.operator == "Exists" or (toleration.value or "") == self.value
        return toleration.key in (None, self.key) and takes_value and toleration.effect in (None, self.effect)


class NodeSpec(Part):
    taints: list[Taint] = Field(default=[])


class NodeStatus(Part):
    allocatable: dict[str, str] = Field(default={})


class Node(Object):
    PATH = "/api/v1/nodes"

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(Object):
    PATH = "/api/v1/namespaces"


class ConfigMap(Object):
    PATH = "/api/v1/namespaces/{namespace}/configmaps"

    data: dict[str, str] = Field(default={})


class VolumeClaim(Object):
    PATH = "/api/v1/namespaces/{namespace}/persistentvolumeclaims"


class KnativeService(Object):
    PATH = "/apis/serving.knative.dev/v1/namespaces/{namespace}/services"


class StorageContainer(Object):
    """KServe's template for its storage initializer."""

    PATH = "/apis/serving.kserve.io/v1alpha1/clusterstoragecontainers"

    spec: dict[str, Any] = Field(default={})
