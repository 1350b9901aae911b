"""Reads why a Job or a server has failed, and whose fault that is. Nothing here does I/O."""

import re
from collections.abc import Sequence

from seatrial_common.contract.base import now
from seatrial_common.errors import FinalError, PlatformError, SeatrialError
from seatrial_common.process.reports import Transcript
from seatrial_runtimes.kubernetes.names import secret_name
from seatrial_runtimes.kubernetes.objects import ContainerStatus, Detail, Job, Pod, Server
from seatrial_runtimes.port import Spec, Vitals, secret_missing
from seatrial_runtimes.settings import RuntimeSettings

_NO_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff")
_NO_SUCH_IMAGE = re.compile(r"code = NotFound|manifest unknown|name unknown")
"""In containerd's and CRI-O's words. A registry that is slow, away or over its limit says other things."""
_REFUSED_FOR_GOOD = re.compile(r"is invalid|is forbidden|denied the request|no matches for kind")
_NO_START = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


class UnsettledError(FinalError):
    """The cluster tries again by itself, so this is a failure only once it has lasted."""


def job_failure(
    job: Job, pods: Sequence[Pod], said: Transcript, spec: Spec, settings: RuntimeSettings
) -> SeatrialError | None:
    """None while the Job may yet succeed. The cluster's word comes first: a process that it ends may say anything."""
    failed = job.status.condition("Failed") or job.status.condition("FailureTarget")
    if failed and failed.reason == "DeadlineExceeded":
        return _too_slow(failed.message)
    for pod in pods:
        if disruption := pod.status.condition("DisruptionTarget"):
            return _evicted(disruption.message)
        if pod.status.phase == "Failed" and pod.status.reason:  # The kubelet ended or refused the pod as a whole.
            return _evicted(f"{pod.status.reason}: {pod.status.message}")
        for container in pod.status.container_statuses:
            if (ending := container.state.terminated) and ending.reason == "OOMKilled":
                return _out_of_memory("job.memory", spec.hardware.job.memory)
        if error := _cannot_start(pod, spec, settings):
            return error
    if failed and failed.reason == "PodFailurePolicy":
        return _evicted(failed.message)
    if failed or job.status.condition("Complete") or any(pod.status.phase == "Failed" for pod in pods):
        return said.error(spec.name)
    return None


def service_failure(
    service: Server, pods: Sequence[Pod], spec: Spec, settings: RuntimeSettings
) -> SeatrialError | None:
    """None while a service that is not ready may yet become so. An evicted pod is replaced, and so is no failure."""
    live = [pod for pod in pods if pod.is_live]
    for pod in live:
        if error := _cannot_start(pod, spec, settings):
            return error
        for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
            if error := _crash(container, spec):
                return error
    model = service.status.model_status
    if model.transition_status == "InvalidSpec":
        why = model.last_failure_info.message or model.last_failure_info.reason
        return FinalError("manifest_refused", f"KServe refused the service: {why}", "Correct the hardware profile.")
    unmet = [condition for condition in service.status.conditions if condition.status == "False"]
    if stalled := next((condition for condition in unmet if condition.reason == "ReconcileFailed"), None):
        kind = FinalError if _REFUSED_FOR_GOOD.search(stalled.message) else UnsettledError
        remedy = "Run `seatrial doctor`, or see the log of KServe's controller. Then redeploy."
        return kind("reconcile_failed", f"KServe cannot make the service's objects: {stalled.message}", remedy)
    if live:
        return None
    # A Deployment says it in a condition that is true, and KServe passes it on in one that is false.
    if refused := next((each for each in service.status.conditions if each.reason == "FailedCreate"), None):
        return pod_refused(refused.message)
    for condition in unmet:
        if condition.reason == "ContainerMissing":  # Knative resolves the image itself, before there is a pod.
            return _no_image(condition.message)
        if condition.reason == "ProgressDeadlineExceeded":
            return _too_slow(condition.message)
    if model.transition_status == "BlockedByFailedLoad":
        message = model.last_failure_info.message or " ".join(condition.message for condition in unmet)
        return _load_failure(Detail.model_validate({"message": message}), looping=False)
    return None


def vitals(service: Server, pods: Sequence[Pod]) -> Vitals:
    """By the pods' readiness probes, which make the predictor generate. KServe may say `Ready` with no pod at all."""
    live = [pod for pod in pods if pod.is_live]
    if any(pod.is_ready for pod in live):
        return Vitals.GENERATING
    if live and all(map(_is_stuck, live)):
        return Vitals.STUCK
    return Vitals.ASLEEP if service.may_sleep else Vitals.STARTING


def _is_stuck(pod: Pod) -> bool:
    """It keeps crashing, or its containers ceased to be ready while they ran.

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
    if "quota" in message:
        remedy = "Raise the namespace's quota, or set SEATRIAL_GPU_BUDGETS within it so that runs wait. Then redeploy."
        return FinalError("quota_exceeded", message, remedy)
    return FinalError("pod_refused", f"The cluster refused the pod: {message}", "Mend that, then redeploy.")


def _cannot_start(pod: Pod, spec: Spec, settings: RuntimeSettings) -> SeatrialError | None:
    if (unplaced := pod.status.condition("PodScheduled", "False")) and unplaced.reason == "Unschedulable":
        # The scheduler names a shortage only for nodes that passed its other filters.
        crowded = "Insufficient" in unplaced.message or "Too many pods" in unplaced.message
        waited = (now() - (unplaced.last_transition_time or now())).total_seconds()
        if waited >= settings.schedule_patience or not (crowded or settings.node_autoscaling):
            wanted = f" with GPU type {spec.hardware.gpu_type}" if spec.hardware.gpu_type else ""
            return FinalError(
                "no_capacity" if crowded else "no_such_node",
                f"No node{wanted} can take the pod: {unplaced.message}",
                "Add such a node or change what the hardware profile asks for, then redeploy.",
            )
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        waiting = container.state.waiting or Detail()
        if waiting.reason in _NO_IMAGE:
            return _no_image(waiting.message)
        if waiting.reason in _PULL_FAILED:
            return _no_image(waiting.message, FinalError if _NO_SUCH_IMAGE.search(waiting.message) else UnsettledError)
        if waiting.reason in _NO_START:
            for name in spec.secrets.values():
                if f'"{secret_name(name, settings)}" not found' in waiting.message:
                    return secret_missing(name)
            return pod_refused(waiting.message)
    return None


def _crash(container: ContainerStatus, spec: Spec) -> SeatrialError | None:
    looping = container.state.waiting is not None and container.state.waiting.reason == "CrashLoopBackOff"
    ending = container.last_state.terminated if looping else container.state.terminated
    if ending is None or (ending.exit_code == 0 and not looping):
        return None
    if container.name == "storage-initializer":
        remedy = "Check the S3 Secret's keys and annotations, and the initializer's memory limit."
        return PlatformError("download_failed", f"The storage initializer failed: {_words(ending)}", remedy)
    if ending.reason == "OOMKilled":
        return _out_of_memory("memory", spec.hardware.memory)
    return _load_failure(ending, looping)


def _load_failure(ending: Detail, looping: bool) -> SeatrialError:
    if failure := Transcript().read(ending.message).failure:
        return failure.error()
    code, what = ("crash_loop", "keeps crashing") if looping else ("load_failed", "did not load the model")
    return FinalError(code, f"The predictor {what}: {_words(ending)}", "Mend the cause, then redeploy.")


def _words(ending: Detail) -> str:
    return ending.message.strip()[-2000:] or f"{ending.reason}, exit code {ending.exit_code}"


def _out_of_memory(key: str, limit: str) -> FinalError:
    remedy = f"Raise {key} in the hardware profile, then redeploy."
    return FinalError("out_of_memory", f"The container was killed at its memory limit of {limit}.", remedy)


def _evicted(message: str) -> PlatformError:
    return PlatformError("evicted", f"The pod was evicted: {message}", "Raise its priority or disk, then redeploy.")


def _no_image(message: str, kind: type[FinalError] = FinalError) -> FinalError:
    remedy = "Correct the image's name or the pull secret, then redeploy."
    return kind("image_unavailable", f"The image cannot be pulled: {message}", remedy)


def _too_slow(message: str) -> FinalError:
    return FinalError("deadline_exceeded", message, "Redeploy, or raise the deadline in the hardware profile.")
