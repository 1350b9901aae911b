"""A stack with a gate from a package that lies outside the checkout, used through clients that are not ours."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from seatrial_cli.stack.installer import cache_folder
from tests.support.jaeger import spans_of
from tests.support.stack import Stack, processes_in
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
GENERATOR = "openapi-python-client==0.29.1"
PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "acme-gates"
version = "1"
"""
GENERATED_CLIENTS_PROGRAM = """
import sys, time
from generated import AuthenticatedClient
from generated.api.default import get_models, get_models_id, post_models_id_chat, post_models_submit
from generated.models import ChatMessage, GenerationParams, PredictRequest, Status, SubmitRequest

client = AuthenticatedClient(sys.argv[1], sys.argv[3], timeout=120)
body = SubmitRequest(model_repo=sys.argv[2], generation_params=GenerationParams(max_output_tokens=3))
given = post_models_submit.sync(client=client, body=body).submission_id
while get_models_id.sync(given, client=client).status == "pending":
    time.sleep(0.2)
assert given in get_models.sync(client=client, status=[Status.DEPLOYED])
body = PredictRequest(chat_history=[ChatMessage(sender="user", message="Hello")], generation_params=GenerationParams())
assert body.to_dict()["generation_params"] == {}
print(post_models_id_chat.sync(given, client=client, body=body).model_name == given)
"""


@pytest.fixture(scope="module")
def licensed(models):
    (folder := Path(shutil.copytree(models / "tiny", models / "licensed"))).joinpath("README.md").write_text(
        "---\nlicense: mit\n---\n"
    )
    return folder


@pytest.fixture(scope="module")
def stack(tmp_path_factory, models):
    root = tmp_path_factory.mktemp("outside")
    (package := root / "source" / "acme_gates").mkdir(parents=True)
    shutil.copy(EXAMPLES / "licence_gate.py", package / "__init__.py")
    (package.parent / "pyproject.toml").write_text(PROJECT)
    subprocess.run([sys.executable, "-m", "pip", "install", "-qq", "-t", root / "site", package.parent], check=True)
    with Stack(root / "home", models, "--stage", "acme_gates", PYTHONPATH=str(root / "site")) as running:
        yield running
    assert processes_in(root / "home") == []


def test_the_gate_refuses_a_model_before_it_is_deployed(stack, models):
    assert "licence  gate, from acme_gates\n" in stack.cli("stages").stdout
    done = stack.cli("submit", models / "tiny", check=False)
    assert (done.returncode, "licence_not_allowed" in done.stdout, "✗ licence" in done.stderr) == (1, True, True)
    assert "Starting the predictor" not in stack.cli("logs", "tiny_v1").stdout
    assert ("acme_gates", "Stage failed") in {(it["service"], it["entry"]) for it in stack.json("logs", "tiny_v1")}


async def test_a_trace_shows_waiting_apart_from_work_and_the_parts_of_each_stage(stack, licensed):
    wanted = {
        "quantizer": ["quantize waits: queue", "quantize", "scheduling", "preflight", "calibration", "transfer"],
        "acme_gates": ["licence waits: queue", "licence"],
        "deployment-manager": ["intake", "deploy waits: gate"],
        "deployer": ["deploy", "scheduling", "fetching", "loading"],
        "stress-checker": ["warm-up", "probe in_turn", "probe burst", "probe full_length", "probe scripts"],
        "scorer": ["score", "loading the judge", "conversations"],
        "profiler": ["profile", "batch size 1", "batch size 2"],
    }
    async with stack.client("gateway_url") as client:
        report = await client.wait_for_report(await client.submit(str(licensed), profile="q4", calibrate=True))
    assert report.stages["licence"].result == {"licence": "mit"}
    assert "licence: mit" in stack.cli("status", report.status.submission_id).stdout

    async def complete():
        spans = await spans_of(stack, report.status.trace_id)
        found = {(span["service"], span["operationName"]) for span in spans}
        return {(service, name) for service, names in wanted.items() for name in names} <= found and spans

    spans = {span["operationName"]: span for span in await eventually(complete)}
    waited = spans["licence waits: queue"]
    assert waited["startTime"] + waited["duration"] <= spans["licence"]["startTime"] + 2


async def test_an_inference_request_is_traced_without_the_users_text(stack, licensed):
    trace_id, text = "5bf92f3577b34da6a3ce929d0e0e4736", "a private matter"
    url, headers = stack.description["gateway_url"], {"traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"}
    async with stack.client("gateway_url") as client:
        await client.wait(given := await client.submit(str(licensed), profile="q4", calibrate=True))
    body = {"model": given, "messages": [{"role": "user", "content": text}], "max_tokens": 4, "best_of": 2}
    for sent, status in ((body, 200), ({**body, text: 1}, 400)):
        async with aiohttp.request(
            "POST", f"{url}/v1/chat/completions", json=sent, headers=headers | stack.headers
        ) as answer:
            assert answer.status == status

    async def complete():
        return len(spans := await spans_of(stack, trace_id)) == 6 and spans

    spans = await eventually(complete)
    inside = {span["operationName"]: span["tags"] for span in spans if span["service"] == "predictor"}
    model = hashlib.sha256(given.encode()).hexdigest()[:16]
    assert set(inside) == {f"chat {model}", "format", "generate", "rank"}
    tags = inside[f"chat {model}"]
    assert (tags["gen_ai.request.model"], tags["gen_ai.request.max_tokens"]) == (model, "4")
    assert int(tags["gen_ai.usage.input_tokens"]) > 0
    assert "private" not in json.dumps(spans)


def test_a_generated_client_submits_and_chats(stack, licensed, tmp_path):
    """The generator pins an older typer than ours, so it has an environment of its own."""
    programs = cache_folder() / GENERATOR / "bin"
    if not (programs / "openapi-python-client").exists():
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        subprocess.run([programs / "pip", "install", "-qq", GENERATOR], check=True)
    url, env = stack.description["gateway_url"], {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
    generate = ["generate", "--url", f"{url}/openapi.json", "--meta", "none", "--output-path", "generated"]
    said = subprocess.run(["openapi-python-client", *generate], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (said.returncode, "will not be generated" in said.stdout + said.stderr) == (0, False)
    command = [programs / "python", "-c", GENERATED_CLIENTS_PROGRAM, url, licensed, stack.description["admin_key"]]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "True\n"
