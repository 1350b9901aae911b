"""Checks that the KServe mode supports everything that the hardware profiles ask for."""

from collections.abc import Iterator

from seatrial_common.contract.placement import Placement
from seatrial_common.errors import FinalError
from seatrial_runtimes.kubernetes.names import LONGEST_NAMESPACE
from seatrial_runtimes.kubernetes.scaling import cannot_scale
from seatrial_runtimes.settings import RuntimeSettings

_KNATIVE_FEATURES = {
    "gpu_type": "affinity",
    "preferred_gpu_type": "affinity",
    "node_selector": "nodeselector",
    "runtime_class_name": "runtimeclassname",
    "priority_class_name": "priorityclassname",
    "tolerations": "tolerations",
}
_KNATIVE_VOLUMES = {
    "csi": ["volumes-csi"],
    "hostPath": ["volumes-hostpath"],
    "persistentVolumeClaim": ["persistent-volume-claim", "persistent-volume-write"],
}


def check_kserve_mode(settings: RuntimeSettings) -> None:
    """Raise if a setting is one that KServe would ignore in this mode, or for which it would never reconcile."""
    problems = [f"{name}.{why}" for name, each in settings.profiles.items() for why in _unsupported(each, settings)]
    if settings.kserve_mode == "Standard" and len(settings.namespace) > LONGEST_NAMESPACE:
        problems.append(f"namespace: over {LONGEST_NAMESPACE} characters leaves no room for a name in KServe's hosts")
    if problems:
        raise FinalError(
            "invalid_settings",
            f"The KServe mode {settings.kserve_mode} cannot honour these. {'; '.join(problems)}",
            "See docs/reference/kubernetes.md.",
        )


def _unsupported(profile: Placement, settings: RuntimeSettings) -> Iterator[str]:
    """Yield each key of a profile that the mode cannot honour, with what it needs."""
    if not profile.num_gpus and not profile.job.num_gpus:
        yield from (f"{key}: needs a GPU" for key in ("gpu_type", "preferred_gpu_type") if getattr(profile, key))
    if settings.kserve_mode == "Knative":
        for key, feature in _required_features(profile):
            if feature not in settings.knative_features:
                yield f"{key}: needs Knative's kubernetes.podspec-{feature}, and {feature} in SEATRIAL_KNATIVE_FEATURES"
        if profile.target_latency:
            yield "target_latency: Knative scales on concurrency, so set concurrency_limit"
        return
    yield from (f"{key}: needs Knative" for key in ("initial_scale", "concurrency_limit") if getattr(profile, key))
    if profile.min_replicas == 0:
        yield "min_replicas: scaling to 0 needs Knative"
    if profile.target_latency and not settings.prometheus_url:
        yield "target_latency: needs KEDA and SEATRIAL_PROMETHEUS_URL"
    if profile.target_latency and profile.min_replicas == profile.max_replicas:
        yield "target_latency: needs max_replicas above min_replicas"
    if settings.kserve_mode == "None" and profile.download == "storage-initializer":
        yield "download: the storage initializer needs KServe"


def _required_features(profile: Placement) -> Iterator[tuple[str, str]]:
    """Yield each key that the profile sets, paired with a Knative feature that it needs."""
    yield from ((key, feature) for key, feature in _KNATIVE_FEATURES.items() if getattr(profile, key))
    cache = [profile.artifact_cache.volume] if profile.artifact_cache else []
    for key, volumes in {"volumes": profile.volumes, "artifact_cache": cache}.items():
        for kind, source in (each for volume in volumes for each in volume.items()):
            read_only = isinstance(source, dict) and source.get("readOnly")
            yield from ((key, feature) for feature in _KNATIVE_VOLUMES.get(kind, [])[: 1 if read_only else 2])


def scaling_error(settings: RuntimeSettings) -> FinalError | None:
    """Return an error if a profile cannot autoscale. It is not fatal, since the models serve at `min_replicas`."""
    if name := next((name for name, each in settings.profiles.items() if cannot_scale(each, settings)), None):
        return FinalError(
            "cannot_scale",
            f"Models of the hardware profile {name} stay at min_replicas, since nothing counts their open requests.",
            "Install KEDA and set SEATRIAL_PROMETHEUS_URL, or lower max_replicas to min_replicas.",
        )
    return None
