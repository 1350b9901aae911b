"""Reads why a Job or a server has failed, and whose fault that is. Nothing here does I/O."""

import re
from collections.abc import Sequence

from seatrial_common.contract.base import now
from seatrial_common.errors import FinalError, PlatformError, SeatrialError
from seatrial_common.process.reports import Transcript
from seatrial_runtimes.kubernetes.names import secret_name
from seatrial_runtimes.kubernetes.objects import ContainerStatus, Detail, Job, Pod, Server
from seatrial_runtimes.port import ServiceHealth, Spec, secret_missing
from seatrial_runtimes.settings import RuntimeSettings

_BAD_IMAGE_REASONS = ("InvalidImageName", "ErrImageNeverPull")
_PULL_FAILURE_REASONS = ("ErrImagePull", "ImagePullBackOff")
_NO_SUCH_IMAGE = re.compile(r"code = NotFound|manifest unknown|name unknown")
"""How containerd and CRI-O report a missing image. A slow, unreachable or rate-limited registry reads otherwise."""
_PERMANENT_REFUSAL = re.compile(r"is invalid|is forbidden|denied the request|no matches for kind")
_START_FAILURE_REASONS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


class TransientClusterError(FinalError):
    """An error that the cluster retries by itself, and that counts as a failure only once it has lasted."""


def job_failure(
    job: Job, pods: Sequence[Pod], transcript: Transcript, spec: Spec, settings: RuntimeSettings
) -> SeatrialError | None:
    """Return why a Job has failed, or None while it may yet succeed.

    The cluster's status is read before the job's own output, because a process that the cluster ends may say anything.
    """
    failed = job.status.condition("Failed") or job.status.condition("FailureTarget")
    if failed and failed.reason == "DeadlineExceeded":
        return _deadline_exceeded(failed.message)
    for pod in pods:
        if disruption := pod.status.condition("DisruptionTarget"):
            return _evicted(disruption.message)
        if pod.status.phase == "Failed" and pod.status.reason:  # The kubelet ended or refused the pod as a whole.
            return _evicted(f"{pod.status.reason}: {pod.status.message}")
        for container in pod.status.container_statuses:
            if (terminated := container.state.terminated) and terminated.reason == "OOMKilled":
                return _out_of_memory("job.memory", spec.hardware.job.memory)
        if error := _start_error(pod, spec, settings):
            return error
    if failed and failed.reason == "PodFailurePolicy":
        return _evicted(failed.message)
    if failed or job.status.condition("Complete") or any(pod.status.phase == "Failed" for pod in pods):
        return transcript.error(spec.name)
    return None


def service_failure(
    service: Server, pods: Sequence[Pod], spec: Spec, settings: RuntimeSettings
) -> SeatrialError | None:
    """Return why a service that is not ready has failed, or None while it may yet become ready.

    An evicted pod is replaced, and so is no failure.
    """
    live = [pod for pod in pods if pod.is_live]
    for pod in live:
        if error := _start_error(pod, spec, settings):
            return error
        for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
            if error := _crash_error(container, spec):
                return error
    model = service.status.model_status
    if model.transition_status == "InvalidSpec":
        why = model.last_failure_info.message or model.last_failure_info.reason
        return FinalError("manifest_refused", f"KServe refused the service: {why}", "Correct the hardware profile.")
    unmet = [condition for condition in service.status.conditions if condition.status == "False"]
    if stalled := next((condition for condition in unmet if condition.reason == "ReconcileFailed"), None):
        kind = FinalError if _PERMANENT_REFUSAL.search(stalled.message) else TransientClusterError
        remedy = "Run `seatrial doctor`, or see the log of KServe's controller. Then redeploy."
        return kind("reconcile_failed", f"KServe cannot make the service's objects: {stalled.message}", remedy)
    if live:
        return None
    # A Deployment says it in a condition that is true, and KServe passes it on in one that is false.
    if refused := next((each for each in service.status.conditions if each.reason == "FailedCreate"), None):
        return pod_refused(refused.message)
    for condition in unmet:
        if condition.reason == "ContainerMissing":  # Knative resolves the image itself, before there is a pod.
            return _image_unavailable(condition.message)
        if condition.reason == "ProgressDeadlineExceeded":
            return _deadline_exceeded(condition.message)
    if model.transition_status == "BlockedByFailedLoad":
        message = model.last_failure_info.message or " ".join(condition.message for condition in unmet)
        return _load_failure(Detail.model_validate({"message": message}), looping=False)
    return None


def service_health(service: Server, pods: Sequence[Pod]) -> ServiceHealth:
    """Return a service's health from its pods' readiness probes, which make the predictor generate.

    KServe's own `Ready` is not enough, since it may be true with no pod at all.
    """
    live = [pod for pod in pods if pod.is_live]
    if any(pod.is_ready for pod in live):
        return ServiceHealth.GENERATING
    if live and all(map(_is_stuck, live)):
        return ServiceHealth.STUCK
    return ServiceHealth.ASLEEP if service.can_scale_to_zero else ServiceHealth.STARTING


def _is_stuck(pod: Pod) -> bool:
    """Return whether a pod keeps crashing, or its containers ceased to be ready while they ran.

    Only the kubelet sets `ContainersReady`. A pod on a lost node is the cluster's to replace.
    """
    states = [container.state for container in pod.status.container_statuses]
    if any(state.waiting and state.waiting.reason == "CrashLoopBackOff" for state in states):
        return True
    unready = pod.status.condition("ContainersReady", "False")
    since = unready.last_transition_time if unready else None
    starts = [state.running.started_at if state.running else None for state in states]
    return bool(starts) and all(since and start and start < since for start in starts)


def pod_refused(message: str) -> FinalError:
    """Return the error for a pod that a quota or an admission rule has refused."""
    if "quota" in message:
        remedy = "Raise the namespace's quota, or set SEATRIAL_GPU_BUDGETS within it so that runs wait. Then redeploy."
        return FinalError("quota_exceeded", message, remedy)
    return FinalError("pod_refused", f"The cluster refused the pod: {message}", "Mend that, then redeploy.")


def _start_error(pod: Pod, spec: Spec, settings: RuntimeSettings) -> SeatrialError | None:
    """Return why a pod cannot be scheduled, pull its image or create its containers, if that is so."""
    if (unscheduled := pod.status.condition("PodScheduled", "False")) and unscheduled.reason == "Unschedulable":
        # The scheduler names a shortage only for nodes that passed its other filters.
        crowded = "Insufficient" in unscheduled.message or "Too many pods" in unscheduled.message
        waited = (now() - (unscheduled.last_transition_time or now())).total_seconds()
        if waited >= settings.schedule_patience or not (crowded or settings.node_autoscaling):
            wanted = f" with GPU type {spec.hardware.gpu_type}" if spec.hardware.gpu_type else ""
            return FinalError(
                "no_capacity" if crowded else "no_such_node",
                f"No node{wanted} can take the pod: {unscheduled.message}",
                "Add such a node or change what the hardware profile asks for, then redeploy.",
            )
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        waiting = container.state.waiting or Detail()
        if waiting.reason in _BAD_IMAGE_REASONS:
            return _image_unavailable(waiting.message)
        if waiting.reason in _PULL_FAILURE_REASONS:
            kind = FinalError if _NO_SUCH_IMAGE.search(waiting.message) else TransientClusterError
            return _image_unavailable(waiting.message, kind)
        if waiting.reason in _START_FAILURE_REASONS:
            for name in spec.secrets.values():
                if f'"{secret_name(name, settings)}" not found' in waiting.message:
                    return secret_missing(name)
            return pod_refused(waiting.message)
    return None


def _crash_error(container: ContainerStatus, spec: Spec) -> SeatrialError | None:
    """Return the error of a container that has crashed, or None if it has not."""
    looping = container.state.waiting is not None and container.state.waiting.reason == "CrashLoopBackOff"
    terminated = container.last_state.terminated if looping else container.state.terminated
    if terminated is None or (terminated.exit_code == 0 and not looping):
        return None
    if container.name == "storage-initializer":
        remedy = "Check the S3 Secret's keys and annotations, and the initializer's memory limit."
        return PlatformError("download_failed", f"The storage initializer failed: {_exit_text(terminated)}", remedy)
    if terminated.reason == "OOMKilled":
        return _out_of_memory("memory", spec.hardware.memory)
    return _load_failure(terminated, looping)


def _load_failure(terminated: Detail, looping: bool) -> SeatrialError:
    """Return the error that a predictor reported as it ended, or else one made of its termination message."""
    if failure := Transcript().read(terminated.message).failure:
        return failure.error()
    code, what = ("crash_loop", "keeps crashing") if looping else ("load_failed", "did not load the model")
    return FinalError(code, f"The predictor {what}: {_exit_text(terminated)}", "Mend the cause, then redeploy.")


def _exit_text(terminated: Detail) -> str:
    return terminated.message.strip()[-2000:] or f"{terminated.reason}, exit code {terminated.exit_code}"


def _out_of_memory(key: str, limit: str) -> FinalError:
    remedy = f"Raise {key} in the hardware profile, then redeploy."
    return FinalError("out_of_memory", f"The container was killed at its memory limit of {limit}.", remedy)


def _evicted(message: str) -> PlatformError:
    return PlatformError("evicted", f"The pod was evicted: {message}", "Raise its priority or disk, then redeploy.")


def _image_unavailable(message: str, kind: type[FinalError] = FinalError) -> FinalError:
    remedy = "Correct the image's name or the pull secret, then redeploy."
    return kind("image_unavailable", f"The image cannot be pulled: {message}", remedy)


def _deadline_exceeded(message: str) -> FinalError:
    return FinalError("deadline_exceeded", message, "Redeploy, or raise the deadline in the hardware profile.")
