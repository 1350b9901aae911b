"""docker-compose.yml itself, on the images that deploy/Dockerfile builds, on a network that leads nowhere else."""

import json
import re
import shutil

import pytest

from seatrial_cli.services import SERVICES
from seatrial_models.downloads import download_model
from tests.cluster.rig.chart import ROOT
from tests.cluster.test_compose import composed
from tests.images import bases
from tests.support.page_blocks import block_with
from tests.support.services import SMALL_CHECKS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
AT_THE_GATEWAY = ("--url", "http://127.0.0.1:8000", "--json")
COLLECTOR = "import signal, tests.support.otlp as it; it.Collector(host='jaeger', port=4318); signal.pause()"

pytestmark = pytest.mark.timeout(3600)


def overrides(images, models, servers):
    """YAML, since JSON has no `!reset`."""
    stand_in = {"image": images["light"], "working_dir": "/src", "init": True}
    stand_in["volumes"] = [f"{ROOT / 'tests'}:/src/tests:ro", f"{models}:/models:ro"]
    changes = {name: {"image": images[it["build"]["target"]]} for name, it in composed().items() if "build" in it}
    changes["hub"] = {**stand_in, "command": ["python", "-m", "tests.images.hub"]}
    changes |= {"nats": {}, "garage": {}, "jaeger": {}}
    if servers:
        changes["nats"] = {"image": servers}
        changes["garage"] = {"image": servers}
        changes["jaeger"] = {
            **stand_in,
            "command": ["python", "-c", COLLECTOR],
            "healthcheck": {"test": ["CMD", "true"]},
        }
    services = {name: {**each, "ports": "RESET"} for name, each in changes.items()}
    return json.dumps({"services": services, "networks": {"default": {"internal": True}}}).replace(
        '"RESET"', "!reset []"
    )


@pytest.fixture(scope="module")
def compose(engine, build, scratch, local_bases, models):
    repos = scratch / "repos"
    shutil.copytree(download_model(MODEL), repos / "model")
    shutil.copytree(models / "judge", repos / "judge")
    for path in (repos, *repos.rglob("*")):
        path.chmod(0o755)
    images = {target: build(target) for target in ("light", "cpu")}
    servers = bases.servers(engine, scratch) if local_bases else None
    (file := scratch / "override.yml").write_text(overrides(images, repos, servers))
    env = {"HF_ENDPOINT": "http://hub:8001", "SEATRIAL_JUDGE_REPO": "org/judge", "HF_TOKEN": ""}
    env["SEATRIAL_HARDWARE_PROFILES"] = json.dumps({"cpu": SMALL_CHECKS})

    def compose(*arguments, **options):
        project = ("-p", "seatrial-images", "-f", ROOT / "docker-compose.yml", "-f", file)
        return engine.compose(*project, *arguments, env=env, **options)

    try:
        compose("up", "--detach", "--no-build", "--wait", "--wait-timeout", 600, *SERVICES, "hub", "jaeger")
        yield compose
    finally:
        print(compose("logs", "--tail", 30, check=False))
        compose("down", "--volumes", "--timeout", 1)


def test_a_model_goes_from_its_event_to_a_reply_and_outlives_its_container(compose):
    reading_the_key = re.search(r"\$\(docker compose (.+)\)", block_with("one-machine", "docker compose up"))[1]
    key = compose(*reading_the_key.split()).strip()
    as_admin = (*AT_THE_GATEWAY, "--key", key)

    def seatrial(*arguments):
        return json.loads(compose("exec", "-T", "gateway", "seatrial", *arguments, *as_admin))

    run = json.loads(compose("exec", "-T", "gateway", "seatrial", "submit", "org/model", "--json"))  # Over NATS.
    assert [stage["reason"] for stage in run["stages"].values() if stage["outcome"] != "completed"] == []
    assert (run["status"], len(run["stages"])) == ("deployed", 6)
    question = (run["submission_id"], "What is the capital of France?", "--param", "temperature=0")
    assert "Paris" in seatrial("chat", *question)["predictions"][0]

    compose("restart", "deployer")
    retrying = 'for i in $(seq 60); do seatrial chat "$@" && exit; sleep 2; done; false'
    assert "Paris" in compose("exec", "-T", "gateway", "sh", "-c", retrying, "sh", *question, *as_admin)
    assert seatrial("teardown", run["submission_id"])["status"] == "torndown"


@pytest.mark.parametrize("service", SERVICES)
def test_it_is_not_root_and_cannot_write_to_its_root(compose, service):
    flags = "import os; print(os.getuid(), bool(os.statvfs('/').f_flag & os.ST_RDONLY))"
    assert compose("exec", "-T", service, "python", "-c", flags) == "10001 True\n"


def test_the_scorer_can_load_the_harness_and_the_back_end_that_suites_use(compose):
    load = "import lm_eval.evaluator, lm_eval.models.openai_completions, tenacity; print('loaded')"
    assert compose("exec", "-T", "scorer", "python", "-c", load).endswith("loaded\n")


def test_the_light_image_has_what_the_chart_runs_in_it(compose):
    """There the quantizer, the deployer and the profiler are light too, and `helm test` is."""
    modules = (
        "seatrial_quantizer.app, seatrial_deployer.app, seatrial_profiler.app, seatrial_runtimes.kubernetes.checks"
    )
    has_torch = f"import {modules}, importlib.util; print(bool(importlib.util.find_spec('torch')))"
    assert compose("exec", "-T", "gateway", "python", "-c", has_torch) == "False\n"
    checks = ("--only", "bus", "--only", "bucket", "--json")
    findings = json.loads(compose("exec", "-T", "gateway", "seatrial", "doctor", *checks, check=False))
    assert (findings["bus"]["ok"], findings["bucket"]["ok"]) == (True, True)
