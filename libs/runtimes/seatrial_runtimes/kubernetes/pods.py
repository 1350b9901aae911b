"""The part of a manifest that Jobs and predictors share."""

import json
from collections.abc import Mapping
from typing import Any

from seatrial_common.contract.placement import Placement, Resources, in_bytes, in_cores, in_gibibytes
from seatrial_common.process.reports import REPORT_FILE
from seatrial_runtimes.kubernetes.names import secret_name
from seatrial_runtimes.port import JobSpec, ServiceSpec, environment
from seatrial_runtimes.settings import RuntimeSettings

Json = dict[str, Any]

GPU = "nvidia.com/gpu"

_CACHE = "/var/cache/seatrial"
_SCRATCH_BYTES = 2**30
"""The disk space for logs, tokenizers and what vLLM compiles."""
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
_UNPRIVILEGED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
_CONFINED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "readOnlyRootFilesystem": True,
    **_UNPRIVILEGED,
}


def pod_spec(
    spec: JobSpec | ServiceSpec, resources: Resources, settings: RuntimeSettings, container: Json, reads_s3: bool = True
) -> Json:
    """Render an unprivileged pod with one container. `container` has the fields that are particular to the workload."""
    hardware = spec.hardware
    volumes, mounts = _volumes(spec, resources)
    container = {
        "image": hardware.image or (settings.gpu_image if resources.num_gpus else settings.cpu_image),
        **without_empty(container),
        "env": [*_variables(spec, resources, settings, reads_s3), *container.get("env", [])],
        "resources": _resources(spec, resources),
        "securityContext": _CONFINED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }
    on_knative = isinstance(spec, ServiceSpec) and settings.kserve_mode == "Knative"
    optional = {
        "affinity": _affinity(hardware, settings.gpu_type_label) if resources.num_gpus else None,
        "nodeSelector": hardware.node_selector,
        "priorityClassName": hardware.priority_class_name,
        "runtimeClassName": hardware.runtime_class_name,
        # This covers the containers that KServe adds. Knative refuses it by default.
        "securityContext": None if on_knative and "securitycontext" not in settings.knative_features else _UNPRIVILEGED,
        "serviceAccountName": hardware.service_account or settings.workload_service_account,
        "tolerations": [each.model_dump(exclude_none=True) for each in hardware.tolerations],
    }
    return {
        **without_empty(optional),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        "volumes": volumes,
    }


def without_empty(fields: Mapping[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value}


def _resources(spec: JobSpec | ServiceSpec, resources: Resources) -> Json:
    """Render a container's requests and limits. CPU and memory get limits, or KServe would add its small defaults."""
    requested = {"cpu": resources.cpus, "memory": resources.memory, GPU: resources.num_gpus}
    limits = {
        key: str(value) for key, value in without_empty({**requested, "ephemeral-storage": resources.disk}).items()
    }
    # Disk for the download is requested even with a cache, which may be full or read-only.
    fetched = spec.download_bytes if isinstance(spec, ServiceSpec) else 0
    return {"requests": {"ephemeral-storage": in_gibibytes(fetched + _SCRATCH_BYTES), **limits}, "limits": limits}


def _volumes(spec: JobSpec | ServiceSpec, resources: Resources) -> tuple[list[Json], list[Json]]:
    """Return the pod's volumes and the container's mounts."""
    hardware = spec.hardware
    built_in: list[tuple[str, str, Json]] = [("scratch", "/tmp", {"emptyDir": {}})]
    runs_vllm = isinstance(spec, ServiceSpec) and hardware.engine == "vllm"
    if runs_vllm or resources.num_gpus > 1:  # Its processes share more memory than the 64 MiB that a container has.
        built_in.append(("shm", "/dev/shm", {"emptyDir": {"medium": "Memory"}}))
    if hardware.artifact_cache and isinstance(spec, ServiceSpec):
        built_in.append(("artifact-cache", _CACHE, hardware.artifact_cache.volume))
    return (
        [*({"name": name, **source} for name, _, source in built_in), *hardware.volumes],
        [*({"name": name, "mountPath": path} for name, path, _ in built_in), *hardware.volume_mounts],
    )


def _variables(
    spec: JobSpec | ServiceSpec, resources: Resources, settings: RuntimeSettings, reads_s3: bool
) -> list[Json]:
    """Render the container's environment variables, with secrets as references."""
    # A library counts the node's cores, and so many threads would be throttled. vLLM has a process for each GPU.
    threads = max(1, int(in_cores(resources.cpus) / max(1, resources.num_gpus)))
    cache = spec.hardware.artifact_cache if isinstance(spec, ServiceSpec) else None
    values = {
        **dict.fromkeys(_THREAD_COUNTS, str(threads)),
        "SEATRIAL_ARTIFACT_CACHE": _CACHE if cache else None,
        "SEATRIAL_ARTIFACT_CACHE_SIZE": str(in_bytes(cache.size)) if cache else None,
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
    values["SEATRIAL_INPUT"] = _escape_json(environment(spec)["SEATRIAL_INPUT"])
    secrets = {variable: (secret_name(name, settings), "token") for variable, name in spec.secrets.items()}
    if settings.hub_secret_name:
        secrets.setdefault("HF_TOKEN", (settings.hub_secret_name, "token"))
    if settings.s3_secret_name and reads_s3:
        secrets["SEATRIAL_S3_ACCESS_KEY"] = (settings.s3_secret_name, "AWS_ACCESS_KEY_ID")
        secrets["SEATRIAL_S3_SECRET_KEY"] = (settings.s3_secret_name, "AWS_SECRET_ACCESS_KEY")
    return [
        # The kubelet expands `$(NAME)`, which would let a submission's text read a secret. It takes `$$` for `$`.
        *({"name": name, "value": text.replace("$", "$$")} for name, text in without_empty(values).items()),
        *(
            {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
            for name, (secret, key) in secrets.items()
        ),
    ]


def _escape_json(text: str) -> str:
    """Escape JSON so that the API server and KServe pass it on unchanged.

    The API server reads an applied manifest as YAML, which has no surrogate pairs, so this is ASCII. KServe runs
    containers through Go's templates, so this has no `{{`, which in compact JSON can only be inside a string.
    """
    return json.dumps(json.loads(text), separators=(",", ":")).replace("{{", "\\u007b\\u007b")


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
