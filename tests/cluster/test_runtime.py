"""The Kubernetes adapter, when things go well or come back."""

import asyncio
import re
from dataclasses import replace

import pytest

from seatrial_common.contract.events import StageName
from seatrial_common.contract.hardware import resolve_profiles
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.errors import FinalError, OutageError
from seatrial_deployer.sweep import Sweeper
from seatrial_inference.predict import PredictClient
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.kubernetes import manifests
from seatrial_runtimes.kubernetes.api import Api
from seatrial_runtimes.kubernetes.objects import InferenceService, Job
from seatrial_runtimes.settings import RuntimeSettings
from seatrial_runtimes.specs import workload_of
from tests.cluster.rig.node import GPU_TYPE
from tests.support.runtime_contract import SERVICE, JobContract, ServiceContract, ignore, job, service, starts
from tests.support.services import accept, end_stage, submission
from tests.support.stack import listener_at
from tests.support.waiting import eventually

EVERYTHING = {
    "num_gpus": 2,
    "gpu_type": GPU_TYPE,
    "preferred_gpu_type": GPU_TYPE,
    "cpus": 0.5,
    "memory": "2Gi",
    "disk": "10Gi",
    "image": "ours:1",
    "priority_class_name": "models",
    "labels": {"example.com/team": "chat"},
    "tolerations": [{"key": "gpu", "operator": "Exists"}],
    "max_replicas": 3,
    "download": "storage-initializer",
    "runtime_class_name": "nvidia",
    "node_selector": {"pool": "gpus"},
    "service_account": "models",
    "annotations": {"example.com/note": "{{ text }}"},
    "volumes": [{"name": "extra", "emptyDir": {}}],
    "volume_mounts": [{"name": "extra", "mountPath": "/mnt/extra"}],
    "artifact_cache": {"volume": {"emptyDir": {}}},
}
SCALING = {
    "Standard": {"target_latency": 3.7},
    "Knative": {"min_replicas": 0, "initial_scale": 2, "concurrency_limit": 4},
    "None": {"download": "s3"},
}


class TestKubernetesRuntime(JobContract, ServiceContract):
    pass


class TestWithoutKServe(ServiceContract):
    @pytest.fixture
    async def runtime(self, open_with, node, namespace):
        self.port = node.ports[namespace, SERVICE.name]
        return await open_with(kserve_mode="None")

    def process_at(self, endpoint):
        return listener_at(f"http://127.0.0.1:{self.port}")

    async def test_its_service_is_made_again_and_goes_with_it(self, runtime, kube, namespace, artifact):
        started = await runtime.ensure_service(service(artifact), ignore)
        assert (started.endpoint, kube.all("InferenceService", namespace)) == (f"http://model-v1.{namespace}.svc", [])
        kube.delete("Service", namespace, "model-v1")
        assert await runtime.inspect_service("model-v1") is None
        assert await runtime.ensure_service(service(artifact), ignore) == await runtime.inspect_service("model-v1")
        await runtime.delete(SERVICE)
        await eventually(lambda: not kube.all("Service", namespace))

    async def test_someone_elses_service_is_left_alone(self, runtime, kube, namespace, artifact):
        theirs = kube.apply("Service", namespace, "model-v1", spec={"ports": [{"port": 1}]})
        with pytest.raises(FinalError, match="belongs to someone else"):
            await runtime.ensure_service(service(artifact), ignore)
        await runtime.delete(SERVICE)
        assert kube.get("Service", namespace, "model-v1") == theirs

    async def test_the_kubelet_replaces_a_hung_predictor(self, runtime, kube, namespace, artifact):
        self.process_at((await runtime.ensure_service(service(artifact), ignore)).endpoint).suspend()

        def restarted():
            (container,) = kube.all("Pod", namespace)[0]["status"]["containerStatuses"]
            return container["ready"] and container["restartCount"] == 1

        await eventually(restarted, 150)


async def test_a_service_that_kserve_calls_ready_with_no_pod_is_waited_for(runtime, kube, namespace, artifact):
    """As the first release made it."""
    spec = service(artifact)
    manifest = manifests.inference_service(
        spec, RuntimeSettings(namespace=namespace, s3_secret_name="s3", drain_seconds=0)
    )
    predictor = manifest["spec"]["predictor"]
    predictor["deploymentStrategy"] = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    predictor["containers"][0]["image"] = "flaky:1"
    kube.call("POST", "InferenceService", namespace, body=manifest)

    def conditions():
        return kube.get("InferenceService", namespace, "model-v1").get("status", {}).get("conditions", [])

    await eventually(lambda: {each["status"] for each in conditions()} == {"True"})
    assert (await runtime.inspect_service(spec.name)).endpoint is None
    async with PredictClient((await runtime.ensure_service(spec, ignore)).endpoint) as client:
        assert await client.is_ready()


async def test_a_predictor_that_is_to_stop_first_drains(open_with, kube, namespace, artifact):
    runtime = await open_with(drain_seconds=3600)
    async with PredictClient((await runtime.ensure_service(service(artifact), ignore)).endpoint) as client:
        (pod,) = kube.all("Pod", namespace)
        kube.delete("Pod", namespace, name := pod["metadata"]["name"])
        await eventually(lambda: "False" in str(kube.get("Pod", namespace, name)["status"]["conditions"]))
        assert (await client.predict(PredictRequest(chat_history=[]), 60)).response.predictions
    assert pod["spec"]["terminationGracePeriodSeconds"] > 3600 + 30
    kube.delete("Deployment", namespace, "model-v1-predictor")
    await eventually(lambda: not kube.all("ReplicaSet", namespace))
    kube.delete("Pod", namespace, "", gracePeriodSeconds=0)


@pytest.mark.parametrize("mode", SCALING)
async def test_every_input_is_stored_as_rendered_and_makes_a_pod_that_serves(
    mode, open_with, plane, kube, namespace, artifact
):
    kube.apply("PriorityClass", None, "models", value=10)
    kube.apply("RuntimeClass", None, "nvidia", handler="nvidia")
    kube.apply("ServiceAccount", namespace, "models")
    hardware = resolve_profiles({"gpu": {**EVERYTHING, **SCALING[mode]}})["gpu"]
    spec = replace(service(artifact), hardware=hardware)
    options = {"kserve_mode": mode, "prometheus_url": "http://prometheus:9090", "knative_features": ["securitycontext"]}
    assert (await (await open_with(**options)).ensure_service(spec, ignore)).endpoint

    (pod,) = kube.all("Pod", namespace)
    placed = [pod["spec"][key] for key in ("priority", "runtimeClassName", "serviceAccountName", "nodeSelector")]
    assert placed == [10, "nvidia", "models", {"pool": "gpus"}]
    assert pod["metadata"]["labels"]["example.com/team"] == "chat"
    assert pod["metadata"]["annotations"]["example.com/note"] == "{{ text }}"
    if mode == "None":
        scaling = kube.get("ScaledObject", namespace, "model-v1")["spec"]
        query = scaling["triggers"][0]["metadata"]["query"]
        assert (scaling["maxReplicaCount"], "open_requests" in query) == (3, True)
        assert re.fullmatch(re.search(r'pod=~"(.+?)"', query)[1], pod["metadata"]["name"])
        assert list((plane.folder / "pods" / namespace).glob("*/artifact-cache/[!.]*"))
        return
    settings = RuntimeSettings(namespace=namespace, s3_secret_name="s3", drain_seconds=0, **options)
    assert (
        kube.get("InferenceService", namespace, "model-v1")["spec"]
        == manifests.inference_service(spec, settings)["spec"]
    )
    assert pod["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0


async def test_the_stand_in_webhook_refuses_the_metric_that_kserves_does(kube, namespace):
    settings = RuntimeSettings(namespace=namespace, prometheus_url="http://prometheus:9090")
    spec = replace(service("s3://b/m/"), hardware=resolve_profiles({"gpu": {"max_replicas": 2}})["gpu"])
    manifest = manifests.inference_service(spec, settings)
    async with Api.connect(namespace) as api:
        await api.create(InferenceService, manifest, dry_run=True)
        manifest["spec"]["predictor"]["autoScaling"]["metrics"][0]["external"]["target"]["type"] = "AverageValue"
        with pytest.raises(FinalError, match="AverageValue type should be set"):
            await api.create(InferenceService, manifest, dry_run=True)


async def test_a_field_that_the_schema_lacks_is_refused_and_not_dropped(kube, namespace, tmp_path):
    settings = RuntimeSettings(namespace=namespace)
    first, second = manifests.inference_service(service("s3://b/m/"), settings), manifests.job(job(tmp_path), settings)
    first["spec"]["predictor"]["maxReplica"] = second["spec"]["maxReplica"] = 1
    async with Api.connect(namespace) as api:
        for kind, manifest in ((InferenceService, first), (Job, second)):
            with pytest.raises(FinalError, match="maxReplica"):
                await api.apply(kind, manifest)


@pytest.mark.parametrize("mode", ["Standard", "None"])
async def test_a_model_that_may_have_several_replicas_has_a_name_for_them_all(
    open_with, kube, namespace, artifact, mode
):
    def addresses():
        slices = kube.all("EndpointSlice", namespace, labelSelector="kubernetes.io/service-name=model-v1-replicas")
        return [it["addresses"] for each in slices for it in each["endpoints"] or [] if it["conditions"]["ready"]]

    runtime, spec = await open_with(kserve_mode=mode), service(artifact)
    spec = replace(spec, hardware=spec.hardware.model_copy(update={"max_replicas": 2}))
    assert (await runtime.ensure_service(spec, ignore)).replicas_url == f"http://model-v1-replicas.{namespace}.svc:8080"
    assert kube.get("Service", namespace, "model-v1-replicas")["spec"]["clusterIP"] == "None"
    assert await eventually(addresses) == [[pod["status"]["podIP"]] for pod in kube.all("Pod", namespace)]
    await runtime.delete(SERVICE)
    await eventually(lambda: not kube.all("Service", namespace))


async def test_a_new_version_restarts_no_model_and_a_deletion_leaves_no_pod(open_with, kube, namespace, artifact):
    before = await (await open_with(cpu_image="ours:1")).ensure_service(service(artifact), ignore)
    pods = [pod["metadata"]["uid"] for pod in kube.all("Pod", namespace)]
    upgraded = await open_with(cpu_image="ours:2", log_level="debug")
    assert await upgraded.ensure_service(service(artifact), ignore) == before
    assert kube.get("InferenceService", namespace, "model-v1")["metadata"]["generation"] == 1
    assert [pod["metadata"]["uid"] for pod in kube.all("Pod", namespace)] == pods
    await upgraded.delete(SERVICE)
    assert kube.all("Pod", namespace) == []


async def test_a_restart_of_the_api_server_is_an_outage_that_loses_nothing(runtime, plane, kube, namespace, tmp_path):
    spec = job(tmp_path, held=True, text="kept")
    following = asyncio.create_task(runtime.run_job(spec, ignore))
    await eventually((tmp_path / "starts").exists)
    async with Api.connect(namespace) as api, api.watching({}, Job) as change:
        await asyncio.to_thread(plane.kill, "kube-apiserver")
        try:
            with pytest.raises(OutageError):
                await following
        finally:
            await change(0.1)
            await asyncio.to_thread(plane.start_api_server)
        assert await change(60), "the watch did not come back"
        while await change(1):
            pass
        (tmp_path / "go").touch()
        assert await change(60), "the new watch saw nothing"
    assert (await runtime.run_job(spec, ignore))["text"] == "kept"
    assert starts(tmp_path) == 1


async def test_the_sweep_takes_only_this_installations_orphans(open_with, kube, namespace, bus, tmp_path):
    def names():
        return sorted(each["metadata"]["name"] for each in kube.all("Job", namespace))

    async def start(runtime, owner):
        workload = workload_of(owner, 1, StageName.QUANTIZE)
        await runtime.run_job(replace(job(tmp_path), name=workload.name, owner=workload.owner), ignore)
        return workload

    ours, theirs = await open_with(), await open_with(installation="other")
    live, orphan, foreign = [await accept(bus, f"{name}_v1") for name in ("live", "orphan", "foreign")]
    for ended in (orphan, foreign):
        await end_stage(bus, ended.submission_id, "quantize")
    owners = ((ours, submission("unknown_v1")), (ours, live), (ours, orphan), (theirs, foreign))
    unknown, _, orphaned, _ = await asyncio.gather(*(start(*each) for each in owners))
    copied = manifests.job(replace(job(tmp_path), name=orphaned.name, owner=orphaned.owner), RuntimeSettings())
    kube.apply("Job", namespace, "copy", {"labels": copied["metadata"]["labels"]}, spec=copied["spec"])

    sweeper = Sweeper(bus, ours, Budget(bus, {}))
    await sweeper.sweep()
    assert len(names()) == 5, "a stream that does not know every workload may have been restored"
    await ours.delete(unknown)
    await sweeper.sweep()
    assert names() == ["copy", "foreign-v1-quantizer", "live-v1-quantizer"]
