"""The values and manifests that docs/how-to/kubernetes.md shows."""

import json

import pytest
import yaml

from seatrial_common.settings import HardwareSettings
from tests.cluster.rig.chart import rendered
from tests.support.page_blocks import block_with, blocks_of

VALUES = [each for each in map(yaml.safe_load, blocks_of("kubernetes", "yaml")) if "kind" not in each]


@pytest.mark.parametrize("values", VALUES, ids=lambda values: next(iter(values)))
def test_the_chart_and_the_services_take_the_values(values):
    settings = rendered(values)["ConfigMap", "seatrial-settings"]["data"]
    profile = HardwareSettings(hardware_profiles=json.loads(settings["SEATRIAL_HARDWARE_PROFILES"])).profile("gpu")
    shown = values.get("hardware", {}).get("profiles", {}).get("gpu", {})
    assert [key for key in shown if not getattr(profile, key)] == []


async def test_a_restricted_namespace_admits_the_pods_that_pre_pull_the_image(kube, namespace):
    daemon_set = yaml.safe_load(block_with("kubernetes", "DaemonSet", "yaml"))
    pod = {"metadata": {"name": "prepull"}, "spec": daemon_set["spec"]["template"]["spec"]}
    assert kube.call("POST", "Pod", namespace, body=pod, dryRun="All", fieldValidation="Strict")
