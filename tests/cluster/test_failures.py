"""Each way in which a cluster fails a workload arrives with its cause, long before the deadline."""

import asyncio
from dataclasses import replace

import pytest

from seatrial_common.contract.hardware import resolve_profiles
from seatrial_common.errors import FinalError, PlatformError, SeatrialError, SubmissionError
from tests.cluster.rig.node import GPUS
from tests.support.runtime_contract import ignore, job, service
from tests.support.waiting import eventually


def on(spec, **changes):
    resources = {key: changes[key] for key in ("num_gpus", "memory") if key in changes}
    return replace(spec, hardware=resolve_profiles({"cpu": {**changes, "job": resources}})["cpu"])


async def failure_of(work):
    with pytest.raises(SeatrialError) as raised:
        await work
    return raised.value


@pytest.fixture(params=["job", "Standard", "None"])
def start(request, open_with, tmp_path):
    """Gives the failure of a Job, or of a predictor in that mode."""

    async def start(settings=None, **changes):
        if request.param == "job":
            runtime = await open_with(**settings or {})
            return await failure_of(runtime.run_job(on(job(tmp_path, held=True), **changes), ignore))
        runtime = await open_with(kserve_mode=request.param, **settings or {})
        return await failure_of(runtime.ensure_service(on(service("s3://nowhere/model/"), **changes), ignore))

    return start


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        ({"image": "missing:1"}, "image_unavailable", "missing:1"),
        ({"num_gpus": 1, "gpu_type": "NVIDIA-B200"}, "no_such_node", "GPU type NVIDIA-B200"),
        ({"memory": "16Mi"}, "out_of_memory", "16Mi"),
        ({"priority_class_name": "unheard-of"}, "pod_refused", "unheard-of"),
    ],
    ids=["image", "node", "memory", "priority"],
)
async def test_what_an_operator_must_mend(start, changes, code, words):
    error = await start(**changes)
    assert (type(error), error.code, error.fault) == (FinalError, code, "platform")
    assert words in error.message


async def test_a_registry_that_stays_away_is_waited_for_and_then_named(start, monkeypatch):
    monkeypatch.setattr("seatrial_runtimes.kubernetes.runtime.GRACE_SECONDS", 2)
    error = await start(image="unreachable:1")
    assert (error.code, "503" in error.message) == ("image_unavailable", True)


async def test_a_pull_that_fails_once_is_only_progress(runtime, tmp_path):
    steps = []

    async def note(step):
        steps.append(step.message)

    assert (await runtime.run_job(on(job(tmp_path, text="pulled"), image="flaky:1"), note))["text"] == "pulled"
    assert any("trying again" in step and "503" in step for step in steps)


async def test_an_object_that_kserve_cannot_make_is_named_at_once(runtime):
    spec = on(service("s3://b/m/"), volumes=[{"name": "two", "emptyDir": {}, "secret": {"secretName": "s3"}}])
    error = await failure_of(runtime.ensure_service(spec, ignore))
    assert (type(error), error.code) == (FinalError, "reconcile_failed")
    assert "more than 1 volume type" in error.message


async def test_a_full_node_is_waited_for_and_then_named(start):
    error = await start({"schedule_patience": 2}, num_gpus=GPUS + 1)
    assert error.code == "no_capacity"
    assert "Insufficient nvidia.com/gpu" in error.message


@pytest.mark.parametrize(
    "hard",
    [
        ["requests.nvidia.com/gpu"],
        ["count/jobs.batch", "count/inferenceservices.serving.kserve.io", "count/deployments.apps"],
    ],
    ids=["gpus", "objects"],
)
async def test_quota(start, kube, namespace, hard):
    kube.apply("ResourceQuota", namespace, "tight", spec={"hard": dict.fromkeys(hard, "0")})
    await eventually(lambda: len(kube.get("ResourceQuota", namespace, "tight")["status"].get("used", {})) == len(hard))
    error = await start(num_gpus=1)
    assert (error.code, error.fault) == ("quota_exceeded", "platform")


async def test_a_jobs_deadline(runtime, kube, namespace, tmp_path):
    error = await failure_of(runtime.run_job(on(job(tmp_path, held=True), deadlines={"quantize": 2}), ignore))
    assert error.code == "deadline_exceeded"
    assert kube.all("Pod", namespace) == []


async def test_an_evicted_job_is_worth_a_retry(runtime, kube, namespace, tmp_path):
    work = asyncio.create_task(failure_of(runtime.run_job(job(tmp_path, held=True), ignore)))
    await eventually((tmp_path / "starts").exists)
    evict(kube, namespace)
    error = await work
    assert (type(error), error.code) == (PlatformError, "evicted")


async def test_an_evicted_predictor_is_replaced_and_no_failure(runtime, kube, namespace, artifact):
    work = asyncio.create_task(runtime.ensure_service(service(artifact), ignore))
    await eventually(lambda: kube.all("Pod", namespace, fieldSelector="status.phase=Running"))
    evict(kube, namespace)
    assert (await work).endpoint


async def test_a_failed_load_is_the_submissions_fault_when_the_predictor_says_so(runtime, artifact, models):
    error = await failure_of(runtime.ensure_service(service(artifact, reward_repo=str(models / "tiny")), ignore))
    assert isinstance(error, SubmissionError)
    assert "tiny" in error.message


async def test_a_crash_loop_comes_with_the_containers_last_words(open_with, kube, namespace):
    runtime = await open_with(workload_env={"PYTHONHOME": "/nowhere"})
    assert (await failure_of(runtime.ensure_service(service("s3://b/m/"), ignore))).code in (
        "load_failed",
        "crash_loop",
    )
    await eventually(lambda: "CrashLoopBackOff" in str(kube.all("Pod", namespace)))
    error = await failure_of(runtime.ensure_service(service("s3://b/m/"), ignore))
    assert (error.code, error.fault) == ("crash_loop", "platform")
    assert "No module named 'encodings'" in error.message


async def test_a_failed_storage_initializer(runtime, artifact):
    spec = on(service(artifact.removesuffix("1/")), download="storage-initializer")
    error = await failure_of(runtime.ensure_service(spec, ignore))
    assert (type(error), error.code) == (PlatformError, "download_failed")
    assert "No model found" in error.message


async def test_an_absent_namespace(start):
    assert (await start({"namespace": "absent"})).code == "no_namespace"


def evict(kube, namespace):
    name = kube.all("Pod", namespace)[0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    kube.call("POST", "Pod", namespace, f"{name}/eviction", eviction)
