"""The Kubernetes adapter, when things go well or come back."""

import asyncio
from dataclasses import replace

import pytest

from seatrial_common.contract.events import StageName
from seatrial_common.contract.hardware import resolve_profiles
from seatrial_common.errors import FinalError, OutageError
from seatrial_deployer.sweep import Sweeper
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.kubernetes import manifests
from seatrial_runtimes.kubernetes.api import Api
from seatrial_runtimes.kubernetes.objects import InferenceService, Job
from seatrial_runtimes.settings import RuntimeSettings
from seatrial_runtimes.specs import workload_of
from tests.cluster.rig.node import GPU_TYPE
from tests.support.runtime_contract import SERVICE, RuntimeContract, ignore, job, service, starts
from tests.support.services import accept, end_stage, submission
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
}
SCALING = {
    "Standard": {"target_latency": 3.7},
    "Knative": {"min_replicas": 0, "initial_scale": 2, "concurrency_limit": 4},
}


class TestKubernetesRuntime(RuntimeContract):
    pass


@pytest.mark.parametrize("mode", SCALING)
async def test_every_input_is_stored_as_rendered_and_makes_a_pod_that_serves(
    mode, open_with, kube, namespace, artifact
):
    kube.apply("PriorityClass", None, "models", value=10)
    hardware = resolve_profiles({"gpu": {**EVERYTHING, **SCALING[mode]}})["gpu"]
    spec = replace(service(artifact), hardware=hardware)
    options = {"kserve_mode": mode, "prometheus_url": "http://prometheus:9090"}
    assert (await (await open_with(**options)).ensure_service(spec, ignore)).endpoint

    wanted = manifests.inference_service(spec, RuntimeSettings(namespace=namespace, s3_secret_name="s3", **options))
    assert kube.get("InferenceService", namespace, "model-v1")["spec"] == wanted["spec"]
    (pod,) = kube.all("Pod", namespace)
    assert (pod["spec"]["priority"], pod["metadata"]["labels"]["example.com/team"]) == (10, "chat")
    assert pod["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 0


async def test_a_field_that_the_schema_lacks_is_refused_and_not_dropped(kube, namespace, tmp_path):
    settings = RuntimeSettings(namespace=namespace)
    first, second = manifests.inference_service(service("s3://b/m/"), settings), manifests.job(job(tmp_path), settings)
    first["spec"]["predictor"]["maxReplica"] = second["spec"]["maxReplica"] = 1
    async with Api.connect(namespace) as api:
        for kind, manifest in ((InferenceService, first), (Job, second)):
            with pytest.raises(FinalError, match="maxReplica"):
                await api.apply(kind, manifest)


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

    sweeper = Sweeper(bus, ours, Budget(bus, {}), 0)
    await sweeper.sweep()
    assert len(names()) == 5, "a stream that does not know every workload may have been restored"
    await ours.delete(unknown)
    await sweeper.sweep()
    assert names() == ["copy", "foreign-v1-quantizer", "live-v1-quantizer"]
