"""The Kubernetes adapter. Its state is the objects themselves, found again by their labels."""

import base64
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypeVar

from pydantic import JsonValue

from seatrial_common.contract.names import UPLOADED_TOKEN
from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError
from seatrial_common.process.reports import Step, Transcript
from seatrial_runtimes.kubernetes import diagnosis, manifests, names
from seatrial_runtimes.kubernetes.api import Api
from seatrial_runtimes.kubernetes.objects import (
    ClusterEvent,
    Deployment,
    InferenceService,
    Job,
    NetworkService,
    Object,
    Pod,
    Secret,
    Server,
)
from seatrial_runtimes.kubernetes.pods import Json
from seatrial_runtimes.port import (
    JobSpec,
    Kind,
    OnStep,
    Service,
    ServiceHealth,
    ServiceSpec,
    Spec,
    Workload,
    name_taken,
)
from seatrial_runtimes.settings import RuntimeSettings

T = TypeVar("T", bound=Object)

GRACE_SECONDS = 180
"""How long an image's pull, or KServe's controller, may keep failing."""
_POLL_SECONDS = 2
"""Objects are polled as well as watched, because a new log line or the end of a timeout wakes no watch."""


class KubernetesRuntime:
    """Implements `Runtime` with Jobs, and with InferenceServices or Deployments."""

    def __init__(self, api: Api, settings: RuntimeSettings) -> None:
        self._api = api
        self._settings = settings
        self._server: type[Server] = Deployment if settings.kserve_mode == "None" else InferenceService
        self._kinds: dict[Kind, type[Object]] = {"job": Job, "service": self._server}

    async def run_job(self, spec: JobSpec, on_step: OnStep) -> dict[str, JsonValue]:
        labels = self._labels(spec)
        steps = _StepReporter(on_step)
        grace = _GracePeriod(GRACE_SECONDS)
        started = await self._ensure(Job, spec, manifests.job(spec, self._settings))
        async with self._api.watching(labels, Job, Pod) as wait_for_change:
            while True:
                job = await self._reread(started)
                pods = await self._api.find(Pod, {"batch.kubernetes.io/controller-uid": job.metadata.uid})
                transcript = await self._transcript(pods, manifests.JOB_CONTAINER)
                if transcript.step:
                    await steps.report(transcript.step)
                if transcript.result is not None:
                    return transcript.result
                error = diagnosis.job_failure(job, pods, transcript, spec, self._settings)
                error = error or (None if pods else await self._pod_creation_error(job))
                if error and grace.is_over_for(error):
                    await self.delete(Workload(kind="job", name=spec.name, owner=spec.owner))
                    raise error
                await steps.report(transcript.step or _pending_step(pods, error))
                await wait_for_change(_POLL_SECONDS)

    async def pause_job(self, name: str) -> None:
        """Leave the job running. Its pod has cores of its own, and suspending a Job would lose its work."""

    async def ensure_service(self, spec: ServiceSpec, on_step: OnStep) -> Service:
        steps = _StepReporter(on_step)
        grace = _GracePeriod(GRACE_SECONDS)
        started = await self._ensure_server(spec)
        async with self._api.watching(self._labels(spec), self._server, Pod) as wait_for_change:
            while True:
                found = await self._reread(started)
                pods = await self._pods_of(found)
                transcript = await self._transcript(pods[:1], manifests.PREDICTOR_CONTAINER)
                if (service := self._service(found, pods)).endpoint:
                    if transcript.step:
                        await steps.report(transcript.step)
                    return service
                error = diagnosis.service_failure(found, pods, spec, self._settings)
                if error and grace.is_over_for(error):
                    if isinstance(error, PlatformError | OutageError):  # A retry then skips the pod's back-off.
                        await self.delete(Workload(kind="service", name=spec.name, owner=spec.owner))
                    raise error
                await steps.report(transcript.step or _pending_step(pods, error))
                await wait_for_change(_POLL_SECONDS)

    async def inspect_service(self, name: str) -> Service | None:
        """Return the service, if it exists. A Deployment without its Service counts as gone, so that is made again."""
        found = await self._api.get(self._server, names.object_name("service", name, self._settings))
        labels = names.installation_labels(self._settings)
        if not found or not _has_labels(found, labels) or found.metadata.deletion_timestamp:
            return None
        if isinstance(found, Deployment) and not await self._api.get(NetworkService, found.metadata.name):
            return None
        return self._service(found, await self._pods_of(found))

    def reachable(self, endpoint: str) -> str:
        return endpoint

    async def check_service(self, name: str) -> ServiceHealth:
        found = await self._api.get(self._server, names.object_name("service", name, self._settings))
        return diagnosis.service_health(found, await self._pods_of(found)) if found else ServiceHealth.STARTING

    async def list_workloads(self) -> list[Workload]:
        workloads = []
        for kind, object_type in self._kinds.items():
            for found in await self._api.find(object_type, names.installation_labels(self._settings)):
                workload = names.workload_from(kind, found.metadata.labels)
                # Someone's copy of one of our objects has our labels, and another name.
                if workload and names.object_name(kind, workload.name, self._settings) == found.metadata.name:
                    workloads.append(workload)
        return workloads

    async def delete(self, workload: Workload) -> None:
        """Delete a workload and wait for its pods to go, since only then are its GPUs free."""
        kind = self._kinds[workload.kind]
        labels = self._labels(workload)
        name = names.object_name(workload.kind, workload.name, self._settings)
        pods = {**labels, "job-name" if workload.kind == "job" else self._server.POD_LABEL: name}
        async with self._api.watching(labels, kind, Pod) as wait_for_change:
            while True:
                found = await self._api.get(kind, name)
                if found and _has_labels(found, labels):
                    if not found.metadata.deletion_timestamp:
                        await self._api.delete(found)
                elif not await self._api.find(Pod, pods):
                    return
                await wait_for_change(_POLL_SECONDS)

    async def put_secret(self, name: str, value: str, *, new: bool = False) -> None:
        labels = names.installation_labels(self._settings)
        metadata = {"name": names.secret_name(name, self._settings), "labels": labels}
        data = {"token": base64.b64encode(value.encode()).decode()}
        manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        # To patch a Secret is to read it, which the gateway may not.
        await (self._api.create if new or name.startswith(UPLOADED_TOKEN) else self._api.apply)(Secret, manifest)

    async def read_secret(self, name: str) -> str | None:
        found = await self._api.get(Secret, names.secret_name(name, self._settings))
        return base64.b64decode(found.data.get("token", "")).decode() if found else None

    async def delete_secret(self, name: str) -> None:
        await self._api.delete_named(Secret, names.secret_name(name, self._settings))

    async def list_secrets(self) -> dict[str, datetime]:
        """Return no secrets, because the right to list Secrets is the right to read them, which no service has."""
        return {}

    def _labels(self, workload: Spec | Workload) -> dict[str, str]:
        return names.owner_labels(workload.name, workload.owner, self._settings)

    async def _ensure(self, kind: type[T], spec: Spec, manifest: Json) -> T:
        """Create an object, or adopt the existing one unchanged, so that a new version of Seatrial restarts nothing."""
        name = manifest["metadata"]["name"]
        found = await self._api.get(kind, name)
        if found and not _has_labels(found, self._labels(spec)):
            raise name_taken(name)
        if found and not found.metadata.deletion_timestamp:
            return found
        await self.delete(Workload(kind="job" if kind is Job else "service", name=spec.name, owner=spec.owner))
        try:
            return await self._api.apply(kind, manifest)
        except FinalError:
            if await self._api.get(kind, name) is None:
                raise
        return await self._ensure(kind, spec, manifest)  # Another replica was first, and a Job cannot be changed.

    async def _ensure_server(self, spec: ServiceSpec) -> Server:
        server = await self._ensure(self._server, spec, manifests.server(spec, self._settings))
        for kind, manifest in manifests.companions(spec, self._settings, server.metadata.uid):
            found = await self._api.get(kind, name := manifest["metadata"]["name"])
            if found and not _has_labels(found, self._labels(spec)):
                raise name_taken(name)
            await self._api.apply(kind, manifest)
        return server

    async def _pods_of(self, server: Server) -> list[Pod]:
        """Return a server's pods, the live ones first, without any that an earlier object of its name has left."""
        ours = {key: value for key, value in server.metadata.labels.items() if key.startswith("seatrial/")}
        pods = await self._api.find(Pod, {**ours, server.POD_LABEL: server.metadata.name})
        return sorted(pods, key=lambda pod: not pod.is_live)

    def _service(self, found: Server, pods: Sequence[Pod]) -> Service:
        """Describe a server, which has an endpoint once a pod is ready.

        KServe's `Ready` can be true with no pod, and false while a second one starts.
        """
        address = found.status.address.url
        if isinstance(found, Deployment):
            address = f"http://{found.metadata.name}.{self._settings.namespace}.svc"
        routed = found.status.condition("Ready") or self._settings.kserve_mode != "Knative"
        ready = routed and (found.can_scale_to_zero or any(pod.is_ready for pod in pods))
        placed = sum(pod.is_live and bool(pod.is_ready or pod.status.condition("PodScheduled")) for pod in pods)
        name = found.metadata.name
        return Service(
            name, address if ready else None, found.image, placed, manifests.replicas_url(name, self._settings)
        )

    async def _reread(self, known: T) -> T:
        """Read an object again, and raise if it has been deleted or replaced."""
        found = await self._api.get(type(known), known.metadata.name)
        if found is None or found.metadata.deletion_timestamp or found.metadata.uid != known.metadata.uid:
            raise PlatformError("workload_deleted", f"Someone deleted {known.metadata.name}.", "Redeploy.")
        return found

    async def _transcript(self, pods: Sequence[Pod], container: str) -> Transcript:
        """Read a container's reports from its log, and from its termination message, which outlives the log."""
        transcript = Transcript()
        for pod in pods:
            for state in (each.state for each in pod.status.container_statuses if each.name == container):
                if state.running or state.terminated:
                    transcript.read(await self._api.logs(pod, container))
                if state.terminated:
                    transcript.read(state.terminated.message)
        return transcript

    async def _pod_creation_error(self, job: Job) -> SeatrialError | None:
        """Return why a Job's pod was refused, which the cluster reports only in an event."""
        about = {"involvedObject.uid": job.metadata.uid, "reason": "FailedCreate"}
        events = await self._api.find(ClusterEvent, {}, about)
        return diagnosis.pod_refused(events[-1].message) if events else None


class _StepReporter:
    """Passes each step on to a callback, unless it repeats the last."""

    def __init__(self, on_step: OnStep) -> None:
        self._on_step = on_step
        self._last: Step | None = None

    async def report(self, step: Step) -> None:
        if step != self._last:
            self._last = step
            await self._on_step(step)


class _GracePeriod:
    """Gives the cluster time to recover from a transient error.

    The time counts from when the error was first seen, since a pull that fails may already have taken many minutes.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: dict[str, float] = {}

    def is_over_for(self, error: SeatrialError) -> bool:
        if not isinstance(error, diagnosis.TransientClusterError):
            return True
        return time.monotonic() - self._since.setdefault(error.code, time.monotonic()) >= self._seconds


def _has_labels(found: Object, labels: Mapping[str, str]) -> bool:
    return labels.items() <= found.metadata.labels.items()


def _pending_step(pods: Sequence[Pod], transient: SeatrialError | None) -> Step:
    """Describe a workload's progress from its pods, for as long as its process has reported none."""
    if transient:
        return Step(message=f"The cluster is trying again. {transient.message}")
    for pod in pods:
        if unscheduled := pod.status.condition("PodScheduled", "False"):
            return Step(message=f"Waiting for a node: {unscheduled.message}")
    return Step(message="Starting the pod" if pods else "Waiting for a pod")
