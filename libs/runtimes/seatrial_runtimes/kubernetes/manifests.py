"""Renders a spec as a Job or an InferenceService. Nothing here does I/O."""

import math
from dataclasses import replace

from seatrial_runtimes.kubernetes.names import object_name, owner_labels
from seatrial_runtimes.kubernetes.pods import Json, pod_spec, present
from seatrial_runtimes.port import JobSpec, Kind, ServiceSpec, Spec
from seatrial_runtimes.settings import RuntimeSettings

JOB_CONTAINER = "job"
PREDICTOR_CONTAINER = "kserve-container"

_PORT = 8080
_DOWNLOADED = "/mnt/models"


def job(spec: JobSpec, settings: RuntimeSettings) -> Json:
    metadata = _metadata("job", spec, settings)
    container = {"name": JOB_CONTAINER, "command": ["python", "-m", spec.module]}
    disrupted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            "activeDeadlineSeconds": _deadline(spec),
            "ttlSecondsAfterFinished": settings.job_ttl,
            "backoffLimit": 0,  # The worker decides what is worth a retry.
            "podFailurePolicy": {"rules": [disrupted]},  # Leaves word of an eviction after the pod is gone.
            "template": {
                "metadata": {"labels": metadata["labels"]},
                "spec": {**pod_spec(spec, spec.hardware.job, settings, container), "restartPolicy": "Never"},
            },
        },
    }


def inference_service(spec: ServiceSpec, settings: RuntimeSettings) -> Json:
    metadata = _metadata("service", spec, settings)
    knative = settings.kserve_mode == "Knative"
    initializer = spec.hardware.download == "storage-initializer"
    # A predictor asks for no password, so it gets no route from outside the cluster.
    metadata["labels"][f"networking.{'knative.dev' if knative else 'kserve.io'}/visibility"] = "cluster-local"
    container: Json = {
        "name": PREDICTOR_CONTAINER,
        "image": spec.image,
        "command": ["python", "-m", "seatrial_predictor", "--host", "0.0.0.0", "--port", str(_PORT)],
        "ports": [{"containerPort": _PORT, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": _PORT}, "periodSeconds": 2, "timeoutSeconds": 5},
    }
    if initializer:
        # It lists by raw prefix: without the slash, `…-v1` would fetch `…-v11` too.
        container["env"] = [{"name": "STORAGE_URI", "value": spec.config.artifact.rstrip("/") + "/"}]
        spec = replace(spec, config=spec.config.model_copy(update={"artifact": _DOWNLOADED}))
    annotations, scaling = _knative_scaling(spec) if knative else _standard_scaling(spec, metadata["name"], settings)
    metadata["annotations"] = present(
        {
            "serving.kserve.io/deploymentMode": settings.kserve_mode,
            "serving.kserve.io/storageSecretName": initializer and settings.s3_secret_name,
            **annotations,
        }
    )
    replicas = (1, 1) if spec.fixed_size else (spec.hardware.min_replicas, spec.hardware.max_replicas)
    predictor = {
        "minReplicas": replicas[0],
        "maxReplicas": replicas[1],
        **scaling,
        **pod_spec(spec, spec.hardware, settings, container, reads_s3=not initializer),
    }
    kind = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService"}
    return {**kind, "metadata": metadata, "spec": {"predictor": predictor}}


def _knative_scaling(spec: ServiceSpec) -> tuple[Json, Json]:
    annotations = {"serving.knative.dev/progress-deadline": f"{_deadline(spec)}s"}
    if spec.fixed_size:
        # Knative's activator would otherwise stay in the path, and be measured with the model.
        return {**annotations, "autoscaling.knative.dev/target-burst-capacity": "0"}, {"containerConcurrency": 0}
    if spec.hardware.initial_scale:
        annotations["autoscaling.knative.dev/initial-scale"] = str(spec.hardware.initial_scale)
    return annotations, present({"containerConcurrency": spec.hardware.concurrency_limit})


def _standard_scaling(spec: ServiceSpec, name: str, settings: RuntimeSettings) -> tuple[Json, Json]:
    # A surge would need a GPU that the budget has not counted.
    rollout = {"deploymentStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}
    if spec.fixed_size or not spec.hardware.target_latency:
        return {}, rollout
    pods = f'{{namespace="{settings.namespace}",pod=~"{name}-predictor-[a-z0-9]+-[a-z0-9]+"}}'
    seconds, requests = (f"sum(rate(seatrial_predict_seconds_{part}{pods}[2m]))" for part in ("sum", "count"))
    # KEDA asks for value / target replicas, so the value is the mean latency times the replicas that there are.
    query = f"{seconds} / ({requests} > 0) * count(seatrial_predict_seconds_count{pods}) or vector(0)"
    external = {
        "metric": {"backend": "prometheus", "serverAddress": settings.prometheus_url, "query": query},
        "target": {"type": "AverageValue", "value": f"{spec.hardware.target_latency:g}"},
    }
    scaling = {"autoScaling": {"metrics": [{"type": "External", "external": external}]}}
    return {"serving.kserve.io/autoscalerClass": "keda"}, {**rollout, **scaling}


def _metadata(kind: Kind, spec: Spec, settings: RuntimeSettings) -> Json:
    return {
        "name": object_name(kind, spec.name, settings),
        "namespace": settings.namespace,
        "labels": {**spec.hardware.labels, **owner_labels(spec.name, spec.owner, settings)},
    }


def _deadline(spec: Spec) -> int:
    return math.ceil(spec.hardware.deadlines[spec.owner.stage])
