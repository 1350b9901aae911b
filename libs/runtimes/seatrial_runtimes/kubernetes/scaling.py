"""Decides a predictor's replica counts, rollout strategy and autoscaling triggers. Nothing here does I/O."""

from seatrial_common.contract.placement import Placement
from seatrial_runtimes.kubernetes.pods import Json
from seatrial_runtimes.port import ServiceSpec
from seatrial_runtimes.settings import RuntimeSettings

_LONGEST_POD_PREFIX = 58
"""Kubernetes cuts a generated name there, before its five random characters."""


def cannot_scale(hardware: Placement, settings: RuntimeSettings) -> bool:
    """Return whether a profile asks for autoscaling that no metric can drive.

    Without KEDA or Knative there is only CPU use, which says nothing of a model on a GPU.
    """
    by_cpu = settings.kserve_mode == "Standard" and not hardware.num_gpus
    has_metric = settings.kserve_mode == "Knative" or settings.prometheus_url or by_cpu
    return hardware.max_replicas > hardware.min_replicas and not has_metric


def replicas(spec: ServiceSpec, settings: RuntimeSettings) -> tuple[int, int]:
    """Return the minimum and the maximum number of replicas."""
    if spec.fixed_size:
        return 1, 1
    minimum = spec.hardware.min_replicas
    return minimum, minimum if cannot_scale(spec.hardware, settings) else spec.hardware.max_replicas


def strategy(spec: ServiceSpec, settings: RuntimeSettings) -> Json:
    """Return a rollout strategy without a surge, which would need a GPU that the budget has not counted.

    One replica is recreated: a Deployment whose only replica may be unavailable counts as available with no pod.
    """
    if replicas(spec, settings)[0] == 1:
        return {"type": "Recreate"}
    return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}


def triggers(spec: ServiceSpec, deployment: str, settings: RuntimeSettings) -> dict[str, str]:
    """Map KEDA's Prometheus queries to their thresholds. It scales to the greatest value / threshold."""
    minimum, maximum = replicas(spec, settings)
    if minimum == maximum or not settings.prometheus_url:
        return {}
    prefix = f"{deployment}-"[:_LONGEST_POD_PREFIX]
    pods = f'{{namespace="{settings.namespace}",pod=~"{prefix}([a-z0-9]+-)?[a-z0-9]+"}}'
    if latency := spec.hardware.target_latency:
        seconds, requests = (f"sum(rate(seatrial_predict_seconds_{part}{pods}[2m]))" for part in ("sum", "count"))
        query = f"{seconds} / ({requests} > 0) * count(seatrial_predict_seconds_count{pods}) or vector(0)"
        return {query: f"{latency:g}"}
    query = f"sum(avg_over_time(seatrial_predict_open_requests{pods}[1m])) or vector(0)"
    return {query: str(spec.hardware.target_open_requests)}
