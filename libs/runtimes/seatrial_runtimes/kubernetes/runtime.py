"""The Kubernetes adapter. Its state is the objects themselves, found again by their labels."""

import base64
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypeVar

from pydantic import JsonValue

from seatrial_common.contract.names import UPLOADED_TOKEN
from seatrial_common.errors import FinalError, OutageError, PlatformError, SeatrialError
from seatrial_common.process.reports import Step, Transcript
from seatrial_runtimes.kubernetes import diagnosis, manifests, names
from seatrial_runtimes.kubernetes.api import Api
from seatrial_runtimes.kubernetes.objects import ClusterEvent, InferenceService, Job, Object, Pod, Secret
from seatrial_runtimes.kubernetes.pods import Json
from seatrial_runtimes.port import JobSpec, Kind, OnStep, Service, ServiceSpec, Spec, Vitals, Workload, name_taken
from seatrial_runtimes.settings import RuntimeSettings

T = TypeVar("T", bound=Object)

_KINDS: dict[Kind, type[Object]] = {"job": Job, "service": InferenceService}
_SERVICE_LABEL = "serving.kserve.io/inferenceservice"
_POLL_SECONDS = 2
"""A new line in a log, and the end of a patience, wake no watch."""


class KubernetesRuntime:
    def __init__(self, api: Api, settings: RuntimeSettings) -> None:
        self._api = api
        self._settings = settings

    async def run_job(self, spec: JobSpec, on_step: OnStep) -> dict[str, JsonValue]:
        labels = self._labels(spec)
        relay = _Relay(on_step)
        started = await self._ensure(Job, spec, manifests.job(spec, self._settings))
        async with self._api.watching(labels, Job, Pod) as change:
            while True:
                job = await self._reread(started)
                pods = await self._api.find(Pod, {"batch.kubernetes.io/controller-uid": job.metadata.uid})
                said = await self._transcript(pods, manifests.JOB_CONTAINER)
                if said.step:
                    await relay.tell(said.step)
                if said.result is not None:
                    return said.result
                error = diagnosis.job_failure(job, pods, said, spec, self._settings)
                if error := error or (None if pods else await self._refusal_of_pods(job)):
                    await self.delete(Workload(kind="job", name=spec.name, owner=spec.owner))
                    raise error
                await relay.tell(said.step or _stage_of(pods))
                await change(_POLL_SECONDS)

    async def ensure_service(self, spec: ServiceSpec, on_step: OnStep) -> Service:
        labels = self._labels(spec)
        relay = _Relay(on_step)
        started = await self._ensure(InferenceService, spec, manifests.inference_service(spec, self._settings))
        async with self._api.watching(labels, InferenceService, Pod) as change:
            while not (service := _service(found := await self._reread(started))).endpoint:
                pods = await self._api.find(Pod, labels)
                if error := diagnosis.service_failure(found, pods, spec, self._settings):
                    if isinstance(error, PlatformError | OutageError):  # So that the retry sits out no back-off.
                        await self.delete(Workload(kind="service", name=spec.name, owner=spec.owner))
                    raise error
                said = await self._transcript(pods[:1], manifests.PREDICTOR_CONTAINER)
                await relay.tell(said.step or _stage_of(pods))
                await change(_POLL_SECONDS)
        pods = await self._api.find(Pod, labels)
        if last := (await self._transcript(pods[:1], manifests.PREDICTOR_CONTAINER)).step:
            await relay.tell(last)
        return service

    async def inspect_service(self, name: str) -> Service | None:
        found = await self._api.get(InferenceService, names.object_name("service", name, self._settings))
        ours = found and _has(found, names.installation_labels(self._settings))
        return _service(found) if found and ours and not found.metadata.deletion_timestamp else None

    async def check_service(self, name: str) -> Vitals:
        found = await self._api.get(InferenceService, names.object_name("service", name, self._settings))
        if found is None:
            return Vitals.STARTING
        labels = {**names.installation_labels(self._settings), _SERVICE_LABEL: found.metadata.name}
        return diagnosis.vitals(found, await self._api.find(Pod, labels))

    async def list_workloads(self) -> list[Workload]:
        workloads = []
        for kind, of_kind in _KINDS.items():
            for found in await self._api.find(of_kind, names.installation_labels(self._settings)):
                workload = names.workload_from(kind, found.metadata.labels)
                # Someone's copy of one of our objects has our labels, and another name.
                if workload and names.object_name(kind, workload.name, self._settings) == found.metadata.name:
                    workloads.append(workload)
        return workloads

    async def delete(self, workload: Workload) -> None:
        """Its GPUs are free only when its pods are gone too."""
        kind = _KINDS[workload.kind]
        labels = self._labels(workload)
        name = names.object_name(workload.kind, workload.name, self._settings)
        pods = {**labels, "job-name" if workload.kind == "job" else _SERVICE_LABEL: name}
        async with self._api.watching(labels, kind, Pod) as change:
            while True:
                found = await self._api.get(kind, name)
                if found and _has(found, labels):
                    if not found.metadata.deletion_timestamp:
                        await self._api.delete(found)
                elif not await self._api.find(Pod, pods):
                    return
                await change(_POLL_SECONDS)

    async def put_secret(self, name: str, value: str, *, new: bool = False) -> None:
        labels = names.installation_labels(self._settings)
        metadata = {"name": names.secret_name(name, self._settings), "labels": labels}
        data = {"token": base64.b64encode(value.encode()).decode()}
        manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
        # To patch a Secret is to read it, which the gateway may not.
        await (self._api.create if new or name.startswith(UPLOADED_TOKEN) else self._api.apply)(Secret, manifest)

    async def delete_secret(self, name: str) -> None:
        await self._api.delete_named(Secret, names.secret_name(name, self._settings))

    async def list_secrets(self) -> dict[str, datetime]:
        """None: to list Secrets is to read them, which no service may."""
        return {}

    def _labels(self, of: Spec | Workload) -> dict[str, str]:
        return names.owner_labels(of.name, of.owner, self._settings)

    async def _ensure(self, kind: type[T], spec: Spec, manifest: Json) -> T:
        """What exists is adopted as it is, so a new version of Seatrial restarts nothing."""
        name = manifest["metadata"]["name"]
        found = await self._api.get(kind, name)
        if found and not _has(found, self._labels(spec)):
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

    async def _reread(self, known: T) -> T:
        found = await self._api.get(type(known), known.metadata.name)
        if found is None or found.metadata.deletion_timestamp or found.metadata.uid != known.metadata.uid:
            raise PlatformError("workload_deleted", f"Someone deleted {known.metadata.name}.", "Redeploy.")
        return found

    async def _transcript(self, pods: Sequence[Pod], container: str) -> Transcript:
        """The last report is also the container's termination message, which outlives its node's logs."""
        said = Transcript()
        for pod in pods:
            for state in (each.state for each in pod.status.container_statuses if each.name == container):
                if state.running or state.terminated:
                    said.read(await self._api.logs(pod, container))
                if state.terminated:
                    said.read(state.terminated.message)
        return said

    async def _refusal_of_pods(self, job: Job) -> SeatrialError | None:
        """A Job whose pod is refused says so only in an event."""
        about = {"involvedObject.uid": job.metadata.uid, "reason": "FailedCreate"}
        events = await self._api.find(ClusterEvent, {}, about)
        return diagnosis.pod_refused(events[-1].message) if events else None


class _Relay:
    def __init__(self, on_step: OnStep) -> None:
        self._on_step = on_step
        self._last: Step | None = None

    async def tell(self, step: Step) -> None:
        if step != self._last:
            self._last = step
            await self._on_step(step)


def _has(found: Object, labels: Mapping[str, str]) -> bool:
    return labels.items() <= found.metadata.labels.items()


def _service(found: InferenceService) -> Service:
    endpoint = found.status.address.url if found.status.condition("Ready") else None
    image = next((container.image for container in found.spec.predictor.containers), None)
    return Service(found.metadata.name, endpoint, image)


def _stage_of(pods: Sequence[Pod]) -> Step:
    """What there is to say until the process speaks for itself."""
    for pod in pods:
        if unplaced := pod.status.condition("PodScheduled", "False"):
            return Step(message=f"Waiting for a node: {unplaced.message}")
    return Step(message="Starting the pod" if pods else "Waiting for a pod")
