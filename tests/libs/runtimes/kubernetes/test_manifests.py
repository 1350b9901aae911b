import json
from dataclasses import replace

import pytest

from seatrial_common.errors import FinalError
from seatrial_runtimes.kubernetes import manifests
from seatrial_runtimes.kubernetes.modes import check_kserve_mode
from seatrial_runtimes.settings import RuntimeSettings
from tests.support.runtime_contract import job, service


def settings_with(mode="Standard", profile=None, **more):
    return RuntimeSettings(kserve_mode=mode, hardware_profiles={"gpu": profile or {}}, **more)


def render(settings, **changes):
    spec = replace(service("s3://bucket/model-v1", formatter={"response_template": "{{.Name}}"}), **changes)
    return manifests.inference_service(replace(spec, hardware=settings.profiles["gpu"]), settings)


def variables(pod):
    return {each["name"]: each.get("value") or each["valueFrom"] for each in pod["containers"][0]["env"]}


def test_knative_gets_its_scaling_and_a_profiler_gets_none():
    settings = settings_with(
        "Knative", {"min_replicas": 0, "max_replicas": 5, "initial_scale": 2, "concurrency_limit": 4}
    )
    for fixed_size, wanted in ((False, [0, 5, 4, "2"]), (True, [1, 1, 0, None])):
        manifest = render(settings, fixed_size=fixed_size)
        notes, predictor = manifest["metadata"]["annotations"], manifest["spec"]["predictor"]
        scaling = [predictor[key] for key in ("minReplicas", "maxReplicas", "containerConcurrency")]
        assert [*scaling, notes.get("autoscaling.knative.dev/initial-scale")] == wanted
        assert notes["serving.kserve.io/deploymentMode"] == "Knative"


def test_a_job_has_its_own_resources_a_deadline_and_a_ttl(tmp_path):
    settings = settings_with(profile={"job": {"num_gpus": 2, "cpus": 8}, "deadlines": {"quantize": 90}})
    spec = manifests.job(replace(job(tmp_path), hardware=settings.profiles["gpu"]), settings)["spec"]
    assert (spec["activeDeadlineSeconds"], spec["ttlSecondsAfterFinished"]) == (90, 3600)
    limits = spec["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert limits == {"cpu": "8", "memory": "16Gi", "nvidia.com/gpu": "2"}


def test_credentials_are_references_and_a_submissions_text_is_no_template():
    settings = settings_with(s3_access_key="the-key", s3_secret_key="the-secret", s3_secret_name="s3")
    manifest = render(settings, secrets={"HF_TOKEN": "mine"})
    env = variables(manifest["spec"]["predictor"])
    assert env["HF_TOKEN"]["secretKeyRef"]["name"] == "seatrial.token.mine"
    assert env["SEATRIAL_S3_SECRET_KEY"]["secretKeyRef"]["name"] == "s3"
    assert not any(text in json.dumps(manifest) for text in ("the-key", "the-secret", "{{"))
    assert json.loads(env["SEATRIAL_INPUT"])["formatter"]["response_template"] == "{{.Name}}"


def test_the_initializer_gets_a_closed_prefix_and_the_predictor_no_keys():
    manifest = render(settings_with(profile={"download": "storage-initializer"}, s3_secret_name="s3"))
    env = variables(manifest["spec"]["predictor"])
    assert (env["STORAGE_URI"], "SEATRIAL_S3_SECRET_KEY" in env) == ("s3://bucket/model-v1/", False)


@pytest.mark.parametrize(
    ("mode", "key", "value"),
    [
        ("Standard", "initial_scale", 1),
        ("Standard", "concurrency_limit", 4),
        ("Standard", "min_replicas", 0),
        ("Standard", "target_latency", 3.7),
        ("Knative", "target_latency", 3.7),
        ("Knative", "gpu_type", "A100"),
        ("Knative", "priority_class_name", "high"),
    ],
)
def test_an_input_that_the_mode_cannot_honour_is_refused(mode, key, value):
    with pytest.raises(FinalError, match=f"gpu.{key}: "):
        check_kserve_mode(settings_with(mode, {key: value}))
