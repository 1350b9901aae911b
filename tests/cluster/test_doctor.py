"""`seatrial doctor -n NAMESPACE`."""

import json

import pytest

from seatrial_common.errors import SeatrialError
from seatrial_runtimes.kubernetes.api import Api
from seatrial_runtimes.kubernetes.checks import ClusterChecks
from seatrial_runtimes.settings import RuntimeSettings
from tests.cluster.rig.chart import CHART, helm
from tests.cluster.rig.kserve import INITIALIZER_CONTEXT
from tests.cluster.rig.node import GPU_TYPE, NAME
from tests.support.stack import seatrial

INITIALIZER = {"download": "storage-initializer"}


@pytest.fixture
def faults(kube, namespace):
    kube.apply("Secret", namespace, "plain", stringData={"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"})

    async def faults(profile, **more):
        settings = RuntimeSettings(
            runtime="kubernetes", namespace=namespace, hardware_profiles={"gpu": profile}, **more
        )
        found = {}
        async with Api.connect(namespace) as api:
            for name, check in ClusterChecks(settings).by_name().items():
                try:
                    await check(api)
                except SeatrialError as error:
                    found[name] = f"{error.message} {error.remedy}"
        return found

    return faults


@pytest.mark.parametrize(
    ("profile", "settings", "check", "words"),
    [
        ({"gpu_type": "NVIDIA-B200"}, {}, "nodes", f"There is {GPU_TYPE}"),
        ({"gpu_type": GPU_TYPE}, {"gpu_type_label": "unset"}, "nodes", "GPU Feature Discovery"),
        ({"num_gpus": 8}, {}, "nodes", "device plugin"),
        ({"node_selector": {"pool": "none"}}, {}, "nodes", "node_selector"),
        ({"disk": "9Ti"}, {}, "nodes", "9Ti of disk"),
        ({"runtime_class_name": "absent"}, {}, "pods", 'RuntimeClass "absent"'),
        ({"service_account": "absent"}, {}, "pods", "absent"),
        ({"artifact_cache": {"volume": {"hostPath": {"path": "/cache"}}}}, {}, "pods", "PodSecurity"),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]}, {}, "pods", "Claim absent"),
        ({"max_replicas": 2}, {}, "scaling", "stay at min_replicas"),
        ({}, {"kserve_mode": "Knative"}, "serving", "no Knative"),
        ({}, {"hub_secret_name": "plain"}, "secrets", "plain with token"),
        (INITIALIZER, {"s3_secret_name": "plain", "s3_endpoint": "http://s3:9000"}, "storage", "s3-endpoint="),
        (INITIALIZER, {}, "storage", "ClusterStorageContainer"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_it_names_what_a_submission_would_meet(faults, profile, settings, check, words):
    found = await faults(profile, **settings)
    assert (list(found), words in found.get(check, "")) == ([check], True), found


async def test_a_confined_initializer_is_accepted(faults, kube):
    spec = {"container": {"securityContext": INITIALIZER_CONTEXT}, "supportedUriFormats": [{"prefix": "s3://"}]}
    kube.apply("ClusterStorageContainer", None, "default", spec=spec)
    try:
        assert await faults(INITIALIZER) == {}
    finally:
        kube.delete("ClusterStorageContainer", None, "default")


async def test_a_taint_and_an_old_driver_are_named(faults, kube):
    def change(patch):
        kube.call("PATCH", "Node", None, NAME, patch, "application/merge-patch+json")

    driver = "nvidia.com/cuda.driver-version.major"
    change({"metadata": {"labels": {driver: "550"}}, "spec": {"taints": [{"key": "ours", "effect": "NoSchedule"}]}})
    try:
        tolerant = {"tolerations": [{"key": "ours", "operator": "Exists"}]}
        assert "the taint ours" in (await faults({}))["nodes"]
        assert "driver 550" in (await faults(tolerant, hardware="gpu"))["nodes"]
    finally:
        change({"metadata": {"labels": {driver: None}}, "spec": {"taints": None}})


def test_the_command_reads_the_installed_settings(kube, namespace):
    values = {"serviceDefaults": {"replicas": 0}, "hardware": {"profiles": {"gpu": {"gpu_type": "NVIDIA-B200"}}}}
    values["gateway"] = {"ingress": {"enabled": True, "host": "models.example.com", "tlsSecret": "tls"}}
    helm("install", "seatrial", CHART, "-n", namespace, values=values)
    findings = json.loads(seatrial("doctor", "-n", namespace, "--json", check=False).stdout)
    assert [name for name, each in findings.items() if not each["ok"]] == ["nodes"]
    assert kube.get("Ingress", namespace, "seatrial-gateway")["spec"]["tls"][0]["hosts"] == ["models.example.com"]
