"""The part of a manifest that Jobs and InferenceServices share."""

import json
from collections.abc import Mapping
from typing import Any

from seatrial_common.contract.placement import Placement, Resources
from seatrial_common.process.reports import REPORT_FILE
from seatrial_runtimes.kubernetes.names import secret_name
from seatrial_runtimes.port import JobSpec, ServiceSpec, environment
from seatrial_runtimes.settings import RuntimeSettings

Json = dict[str, Any]

GPU = "nvidia.com/gpu"

# On the container, since Knative refuses a pod's security context by default.
_CONFINED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def pod_spec(
    spec: JobSpec | ServiceSpec, resources: Resources, settings: RuntimeSettings, container: Json, reads_s3: bool = True
) -> Json:
    hardware = spec.hardware
    asked = {"cpu": resources.cpus, "memory": resources.memory, GPU: resources.num_gpus}
    asked = present({**asked, "ephemeral-storage": resources.disk})
    mounts = [{"name": "scratch", "mountPath": "/tmp"}]
    volumes = [{"name": "scratch", "emptyDir": dict[str, str]()}]
    if resources.num_gpus > 1:  # vLLM's workers share more memory than the 64 MiB that a container has for it.
        mounts.append({"name": "shm", "mountPath": "/dev/shm"})
        volumes.append({"name": "shm", "emptyDir": {"medium": "Memory"}})
    # KServe fills a missing limit with its own small default, so every request has its limit.
    container = {
        "image": hardware.image or (settings.gpu_image if resources.num_gpus else settings.cpu_image),
        **present(container),
        "env": [*_variables(spec, settings, reads_s3), *container.get("env", [])],
        "resources": {bound: {key: str(value) for key, value in asked.items()} for bound in ("requests", "limits")},
        "securityContext": _CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }
    optional = {
        "affinity": _affinity(hardware, settings.gpu_type_label) if resources.num_gpus else None,
        "priorityClassName": hardware.priority_class_name,
        "serviceAccountName": settings.workload_service_account,
        "tolerations": [each.model_dump(exclude_none=True) for each in hardware.tolerations],
    }
    return {
        **present(optional),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": volumes,
    }


def present(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value}


def _variables(spec: JobSpec | ServiceSpec, settings: RuntimeSettings, reads_s3: bool) -> list[Json]:
    values = {
        "HOME": "/tmp",
        "TMPDIR": "/tmp",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "SEATRIAL_LOG_LEVEL": settings.log_level,
        "SEATRIAL_S3_ENDPOINT": settings.s3_endpoint,
        "SEATRIAL_S3_REGION": settings.s3_region,
        REPORT_FILE: "/dev/termination-log",
        **settings.workload_env,
        **environment(spec),
    }
    values["SEATRIAL_INPUT"] = _inert(environment(spec)["SEATRIAL_INPUT"])
    secrets = {variable: (secret_name(name, settings), "token") for variable, name in spec.secrets.items()}
    if settings.hub_secret_name:
        secrets.setdefault("HF_TOKEN", (settings.hub_secret_name, "token"))
    if settings.s3_secret_name and reads_s3:
        secrets["SEATRIAL_S3_ACCESS_KEY"] = (settings.s3_secret_name, "AWS_ACCESS_KEY_ID")
        secrets["SEATRIAL_S3_SECRET_KEY"] = (settings.s3_secret_name, "AWS_SECRET_ACCESS_KEY")
    return [
        # The kubelet expands `$(NAME)`, which would let a submission's text read a secret. It takes `$$` for `$`.
        *({"name": name, "value": text.replace("$", "$$")} for name, text in present(values).items()),
        *(
            {"name": name, "valueFrom": {"secretKeyRef": {"name": at, "key": key}}}
            for name, (at, key) in secrets.items()
        ),
    ]


def _inert(given: str) -> str:
    """The same JSON, safe from what reads it on the way.

    The API server reads an applied manifest as YAML, which has no surrogate pairs, so this is ASCII. KServe runs
    containers through Go's templates, so this has no `{{`, which in compact JSON can only be inside a string.
    """
    return json.dumps(json.loads(given), separators=(",", ":")).replace("{{", "\\u007b\\u007b")


def _affinity(hardware: Placement, label: str) -> Json | None:
    def term(gpu_type: str) -> Json:
        return {"matchExpressions": [{"key": label, "operator": "In", "values": [gpu_type]}]}

    node: Json = {}
    if hardware.gpu_type:
        node["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": [term(hardware.gpu_type)]}
    if hardware.preferred_gpu_type:
        preference = {"weight": 100, "preference": term(hardware.preferred_gpu_type)}
        node["preferredDuringSchedulingIgnoredDuringExecution"] = [preference]
    return {"nodeAffinity": node} if node else None
