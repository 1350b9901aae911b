"""Renders a spec as a Job, an InferenceService, or a Deployment with its companions. Nothing here does I/O."""

import math
from dataclasses import replace

from seatrial_runtimes.kubernetes import scaling
from seatrial_runtimes.kubernetes.names import object_name, owner_labels
from seatrial_runtimes.kubernetes.objects import (
    Deployment,
    InferenceService,
    NetworkService,
    Object,
    ScaledObject,
    Server,
)
from seatrial_runtimes.kubernetes.pods import Json, pod_spec, without_empty
from seatrial_runtimes.port import JobSpec, Kind, ServiceSpec, Spec
from seatrial_runtimes.settings import RuntimeSettings

JOB_CONTAINER = "job"
PREDICTOR_CONTAINER = "kserve-container"

_PORT = 8080
_REPLICAS = "-replicas"
_MODEL_MOUNT = "/mnt/models"
_JOB_TTL_SECONDS = 3600
"""After this long, Kubernetes removes an ended Job that no quantizer has removed."""
_STOP_SECONDS = 45
"""After SIGTERM, open requests get 30 s and the engine 10."""
_KNATIVE_MAX_TIMEOUT = 600
"""Knative's default `max-revision-timeout-seconds`. It cuts a request after 300 s unless the revision asks for more."""
_HEALTH_PROBE = {"httpGet": {"path": "/healthz", "port": _PORT}, "timeoutSeconds": 5}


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
            "ttlSecondsAfterFinished": _JOB_TTL_SECONDS,
            "backoffLimit": 0,  # The worker decides what is worth a retry.
            "podFailurePolicy": {"rules": [disrupted]},  # Records an eviction after the pod is gone.
            "template": {
                "metadata": _pod_metadata(metadata),
                "spec": {**pod_spec(spec, spec.hardware.job, settings, container), "restartPolicy": "Never"},
            },
        },
    }


def server(spec: ServiceSpec, settings: RuntimeSettings) -> Json:
    """Render a predictor as the kind of object that the KServe mode calls for."""
    return (deployment if settings.kserve_mode == "None" else inference_service)(spec, settings)


def inference_service(spec: ServiceSpec, settings: RuntimeSettings) -> Json:
    metadata = _metadata("service", spec, settings)
    knative = settings.kserve_mode == "Knative"
    # Only the services call a predictor, so it gets no route from outside the cluster.
    metadata["labels"][f"networking.{'knative.dev' if knative else 'kserve.io'}/visibility"] = "cluster-local"
    annotations, fields = _knative_scaling(spec) if knative else _standard_scaling(spec, metadata["name"], settings)
    if knative:  # KServe makes it the revision's limit for a whole request, and for its first byte.
        fields["timeout"] = max(_KNATIVE_MAX_TIMEOUT, math.ceil(spec.hardware.mesh_timeout))
    initializer = spec.hardware.download == "storage-initializer"
    metadata["annotations"] = without_empty(
        {
            **spec.hardware.annotations,
            "serving.kserve.io/deploymentMode": settings.kserve_mode,
            "serving.kserve.io/storageSecretName": initializer and settings.s3_secret_name,
            **annotations,
        }
    )
    minimum, maximum = scaling.replicas(spec, settings)
    predictor = {"minReplicas": minimum, "maxReplicas": maximum, **fields, **predictor_pod(spec, settings)}
    kind = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService"}
    return {**kind, "metadata": metadata, "spec": {"predictor": predictor}}


def deployment(spec: ServiceSpec, settings: RuntimeSettings) -> Json:
    metadata = _metadata("service", spec, settings)
    selector = _selector(metadata)
    pods = _pod_metadata({**metadata, "labels": metadata["labels"] | selector})
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {
            "replicas": scaling.replicas(spec, settings)[0],
            "strategy": scaling.strategy(spec, settings),
            "progressDeadlineSeconds": _deadline(spec),
            "selector": {"matchLabels": selector},
            "template": {"metadata": pods, "spec": predictor_pod(spec, settings)},
        },
    }


def companions(spec: ServiceSpec, settings: RuntimeSettings, uid: str | None = None) -> list[tuple[type[Object], Json]]:
    """Render the Services and the ScaledObject that a server needs and that KServe does not create.

    Given the server's `uid`, they are owned by the server and deleted with it.
    """
    metadata = _metadata("service", spec, settings)
    name = metadata["name"]
    owner = server(spec, settings)
    if uid:
        metadata["ownerReferences"] = [
            {**{key: owner[key] for key in ("apiVersion", "kind")}, "name": name, "uid": uid}
        ]
    service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata}
    objects: list[tuple[type[Object], Json]] = []
    if replicas_url(name, settings) and spec.hardware.max_replicas > 1 and not spec.fixed_size:
        selector = _selector(metadata, Deployment if owner["kind"] == "Deployment" else InferenceService)
        headless = {"clusterIP": "None", "selector": selector, "ports": [{"name": "http", "port": _PORT}]}
        objects.append(
            (NetworkService, {**service, "metadata": {**metadata, "name": name + _REPLICAS}, "spec": headless})
        )
    if settings.kserve_mode != "None":
        return objects
    routing = {"selector": _selector(metadata), "ports": [{"name": "http", "port": 80, "targetPort": _PORT}]}
    objects.append((NetworkService, {**service, "spec": routing}))
    if triggers := scaling.triggers(spec, name, settings):
        minimum, maximum = scaling.replicas(spec, settings)
        source = {"serverAddress": settings.prometheus_url}
        metrics = ({**source, "query": query, "threshold": threshold} for query, threshold in triggers.items())
        scaled = {
            "apiVersion": "keda.sh/v1alpha1",
            "kind": "ScaledObject",
            "metadata": metadata,
            "spec": {
                "scaleTargetRef": {"name": name},
                "minReplicaCount": minimum,
                "maxReplicaCount": maximum,
                "triggers": [{"type": "prometheus", "metadata": each} for each in metrics],
            },
        }
        objects.append((ScaledObject, scaled))
    return objects


def replicas_url(name: str, settings: RuntimeSettings) -> str | None:
    """Return the URL of the headless Service, or None on Knative, which must see every request to scale by them."""
    return None if settings.kserve_mode == "Knative" else f"http://{name}{_REPLICAS}.{settings.namespace}.svc:{_PORT}"


def predictor_pod(spec: ServiceSpec, settings: RuntimeSettings) -> Json:
    """Render a predictor's pod spec, with its probes and its graceful shutdown."""
    container: Json = {
        "name": PREDICTOR_CONTAINER,
        "image": spec.image,
        "command": ["python", "-m", "seatrial_predictor", "--host", "0.0.0.0", "--port", str(_PORT)],
        "ports": [{"containerPort": _PORT, "protocol": "TCP"}],
        "readinessProbe": {**_HEALTH_PROBE, "periodSeconds": 2},
        "livenessProbe": {**_HEALTH_PROBE, "periodSeconds": 10, "failureThreshold": 3},
    }
    stopping = {}
    if settings.kserve_mode == "Knative":  # It drains by itself, and before 1.15 refuses a startup probe.
        container["livenessProbe"]["initialDelaySeconds"] = _deadline(spec)
    else:
        container["startupProbe"] = {**_HEALTH_PROBE, "periodSeconds": 2, "failureThreshold": _deadline(spec) // 2 + 1}
        container["livenessProbe"]["terminationGracePeriodSeconds"] = 5  # A hung one has nothing to finish.
        drain = 0 if spec.fixed_size else settings.drain_seconds
        container["lifecycle"] = drain and {"preStop": {"exec": {"command": ["sleep", str(drain)]}}}
        stopping["terminationGracePeriodSeconds"] = drain + _STOP_SECONDS
    if initializer := spec.hardware.download == "storage-initializer":
        # It lists by raw prefix: without the slash, `…-v1` would fetch `…-v11` too.
        container["env"] = [{"name": "STORAGE_URI", "value": spec.config.artifact.rstrip("/") + "/"}]
        spec = replace(spec, config=spec.config.model_copy(update={"artifact": _MODEL_MOUNT}))
    return {**pod_spec(spec, spec.hardware, settings, container, reads_s3=not initializer), **stopping}


def _knative_scaling(spec: ServiceSpec) -> tuple[Json, Json]:
    """Return the annotations and the predictor's fields that configure autoscaling on Knative."""
    hardware = spec.hardware
    annotations = {"serving.knative.dev/progress-deadline": f"{_deadline(spec)}s"}
    if spec.fixed_size:
        # Knative's activator would otherwise stay in the path, and be measured with the model.
        return {**annotations, "autoscaling.knative.dev/target-burst-capacity": "0"}, {"containerConcurrency": 0}
    if hardware.initial_scale:
        annotations["autoscaling.knative.dev/initial-scale"] = str(hardware.initial_scale)
    if hardware.concurrency_limit:
        return annotations, {"containerConcurrency": hardware.concurrency_limit}
    return annotations, {"scaleMetric": "concurrency", "scaleTarget": hardware.target_open_requests}


def _standard_scaling(spec: ServiceSpec, name: str, settings: RuntimeSettings) -> tuple[Json, Json]:
    """Return the annotations and the predictor's fields that configure rollouts and KEDA in Standard mode."""
    rollout = {"deploymentStrategy": scaling.strategy(spec, settings)}
    metrics = []
    for query, threshold in scaling.triggers(spec, f"{name}-predictor", settings).items():
        metric = {"backend": "prometheus", "serverAddress": settings.prometheus_url, "query": query}
        # The webhook takes no other type with a `value`. KServe hands KEDA only the number.
        metrics.append(
            {"type": "External", "external": {"metric": metric, "target": {"type": "Value", "value": threshold}}}
        )
    if not metrics:
        return {}, rollout
    return {"serving.kserve.io/autoscalerClass": "keda"}, {**rollout, "autoScaling": {"metrics": metrics}}


def _selector(metadata: Json, kind: type[Server] = Deployment) -> Json:
    return {kind.POD_LABEL: metadata["name"], "seatrial/uid": metadata["labels"]["seatrial/uid"]}


def _pod_metadata(metadata: Json) -> Json:
    return {key: metadata[key] for key in ("labels", "annotations") if key in metadata}


def _metadata(kind: Kind, spec: Spec, settings: RuntimeSettings) -> Json:
    return {
        "name": object_name(kind, spec.name, settings),
        "namespace": settings.namespace,
        "labels": {**spec.hardware.labels, **owner_labels(spec.name, spec.owner, settings)},
        **without_empty({"annotations": spec.hardware.annotations}),
    }


def _deadline(spec: Spec) -> int:
    return math.ceil(spec.hardware.deadlines[spec.owner.stage])
