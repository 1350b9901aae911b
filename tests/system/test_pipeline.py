"""One stack, and tiny models through all of it."""

import json
import subprocess
import sys
from pathlib import Path

import aiohttp
import boto3
import jsonschema
import nats
import psutil
import pytest

from scripts import asyncapi
from seatrial_cli.services import PIPELINE, SERVICES
from seatrial_common.contract.events import Receipt
from seatrial_common.contract.names import service_name
from seatrial_runtimes.local.forking import can_fork
from seatrial_runtimes.local.process import Process
from tests.support.stack import seatrial
from tests.support.waiting import eventually, outcome_of, status_is

EXAMPLES = Path(__file__).parents[2] / "examples"
TRACE, PUBLISHER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
EDGES = {
    ("deployment-manager", "quantizer"),
    ("quantizer", "deployer"),
    ("deployer", "stress-checker"),
    ("stress-checker", "deployment-manager"),
    ("deployment-manager", "scorer"),
    ("deployment-manager", "profiler"),
    ("deployment-manager", "deployer"),
    ("deployer", "deployment-manager"),
}


def test_stack_json_describes_a_stack_that_listens_on_loopback_only(stack):
    description = stack.description
    assert (stack.home / "stack.json").stat().st_mode & 0o777 == 0o600
    assert (set(description["pids"]), description["gateway_url"][:17]) == (set(SERVICES), "http://127.0.0.1:")
    assert set(description["s3"]) == {"endpoint", "region", "access_key", "secret_key", "bucket"}
    pids = [*description["pids"].values(), *description["server_pids"].values()]
    assert {each.laddr.ip for pid in pids for each in psutil.Process(pid).net_connections()} == {"127.0.0.1"}
    assert "running" in stack.cli("up", check=False).stderr


async def test_one_event_becomes_one_trace_through_all_six_services(stack, models):
    async def edges():
        async with aiohttp.request("GET", f"{stack.description['jaeger_url']}/api/traces/{TRACE}") as answer:
            (trace,) = (await answer.json())["data"]
        service = {span["spanID"]: trace["processes"][span["processID"]]["serviceName"] for span in trace["spans"]}
        service[PUBLISHER] = "publisher"
        found = {(service.get(up["spanID"]), service[s["spanID"]]) for s in trace["spans"] for up in s["references"]}
        return {(parent, child) for parent, child in found if parent != child}

    async def complete():
        return await edges() == {("publisher", "deployment-manager"), *EDGES}

    async with stack.connect() as bus:
        body = {"model_repo": str(models / "tiny"), "profile": "q4z", "reward_repo": str(models / "reward")}
        headers = {"traceparent": f"00-{TRACE}-{PUBLISHER}-01"}
        ack = await bus.js.publish("submission.created", json.dumps(body).encode(), headers=headers)
        given = (await eventually(lambda: bus.get(Receipt, seq=ack.seq))).submission_id
        assert (await status_is(bus, given, "deployed")).trace_id == TRACE
        parent = psutil.Process(Process(stack.home / "workloads" / service_name(given)).pid).ppid()
        assert not can_fork() or parent == stack.description["server_pids"]["launcher"]
        assert (await outcome_of(bus, given, "score")).result["samples"] == 3
        profile = (await outcome_of(bus, given, "profile")).result
        assert not list(stack.home.glob("workloads/*-profiler"))
        assert stack.json("promote", given, "--as", "prod")["submission_id"] == given
        stack.cli("chat", "prod", "Hello")
        stack.cli("aliases", "--remove", "prod")
        assert stack.json("deactivate", given)["status"] == "inactive"
        await status_is(bus, given, "torndown")
    await eventually(complete, 30)

    access = stack.description["s3"]
    keys = {"aws_access_key_id": access["access_key"], "aws_secret_access_key": access["secret_key"]}
    s3 = boto3.client("s3", access["region"], endpoint_url=access["endpoint"], **keys)
    key = profile["summary_uri"].removeprefix(f"s3://{access['bucket']}/")
    assert json.load(s3.get_object(Bucket=access["bucket"], Key=key)["Body"]) == profile
    assert [step["batch_size"] for step in profile["latencies"]] == [1, 2]
    await assert_events_match_the_asyncapi_document(stack)


async def assert_events_match_the_asyncapi_document(stack):
    document = json.loads(asyncapi.PATH.read_text())
    client = await nats.connect(stack.description["nats_url"])
    for kind in asyncapi.OUTBOUND:
        if kind.__name__ not in ("Rejected", "Rerun", "Repeated", "Blend", "Pinned", "Rating"):
            message = await client.jetstream().get_last_msg(kind.STREAM, kind.at())
            described = document["channels"][kind.__name__]["messages"][kind.__name__]
            jsonschema.validate(json.loads(message.data), {**document, **described["payload"]})
            jsonschema.validate(message.headers, {**document, **described["headers"]})
    await client.close()


@pytest.mark.timeout(900)
def test_the_verbs(stack, models):
    other = stack.cli("submit", models / "absent", "--no-wait").stdout.strip()
    done = stack.cli("submit", "./tiny", "--name", "[red]\x1b[2J", "-p", "best_of=2", "--json", cwd=models)
    run = json.loads(done.stdout)
    given = run["submission_id"]
    stages = [line.split()[1] for line in done.stderr.splitlines()[1:]]
    assert (stages[:3], sorted(stages[3:])) == (
        ["quantize", "deploy", "stress-check"],
        ["fidelity", "profile", "score"],
    )
    assert (run["status"], run["model_name"]) == ("deployed", "[red]\x1b[2J")

    assert {(given, "deployed"), (other, "failed")} <= {(s["submission_id"], s["status"]) for s in stack.json("status")}
    assert given in stack.cli("status").stdout
    assert all(
        word in stack.cli("status", given).stdout for word in ("p99", "requests/s", "family-friendly", "/trace/")
    )
    assert "No submission is named *" in stack.cli("logs", "*", check=False).stderr

    lines = stack.json("logs", given)
    assert {line["service"] for line in lines} == set(PIPELINE)
    assert {(line["submission_id"], line["trace_id"]) for line in lines} == {(given, run["trace_id"])}
    assert "absent" not in stack.cli("logs", given).stdout
    assert "is not a folder" in stack.cli("logs", other).stdout

    _, second = map(json.loads, stack.cli("chat", given, "--json", input="One\n\nTwo\n").stdout.splitlines())
    assert second["model_input"].endswith("user: Two\n")
    assert "user: One\nassistant: " in second["model_input"]

    repeated = stack.json("rerun", given, "profile")
    assert repeated["result"]["summary_uri"] != run["stages"]["profile"]["result"]["summary_uri"]
    assert stack.json("status", given)["stages"]["profile"]["result"] == repeated["result"]
    assert not list(stack.home.glob("workloads/*-profiler"))
    assert stack.json("score", run["endpoint"], "--samples", "2")["samples"] == 2
    assert "Recommended concurrency" in stack.cli("profile", run["endpoint"], "--out", stack.home / "out").stdout
    assert {path.name for path in (stack.home / "out").iterdir()} == {"summary.json", "chart.svg"}

    assert stack.json("redeploy", given, check=False)["reason"]["code"] == "wrong_status"
    assert stack.json("teardown", given)["status"] == "torndown"
    assert "is torndown" in stack.cli("chat", given, "Hello?", check=False).stderr
    again = stack.json("redeploy", given)
    assert again["stages"]["deploy"]["result"]["name"].endswith("-r2")
    assert again["stages"]["quantize"]["result"]["reused"]
    assert {again["stages"][stage]["reason"]["code"] for stage in ("score", "profile")} == {"same_result"}
    assert (again["status"], again["run"]) == ("deployed", 2)
    assert again["trace_id"] != run["trace_id"]

    assert [each["kind"] for each in stack.json("gc")] in ([], ["unused"])  # Another test's, if that has run.
    assert stack.json("teardown", given)["status"] == "torndown"
    (freed,) = stack.json("gc")
    assert again["stages"]["quantize"]["result"]["artifact_uri"].startswith(freed["uri"])

    written = [json.loads(line) for name in SERVICES for line in (stack.home / f"logs/{name}.log").open()]
    assert all(line["trace_id"] for line in written if line.get("submission_id"))
    assert stack.description["s3"]["secret_key"] not in json.dumps(written)


def test_submit_exits_non_zero_on_a_failure_or_a_rejection(stack, models):
    failed = stack.cli("submit", models / "judge", check=False)
    assert (failed.returncode, "not_causal_lm" in failed.stdout) == (1, True)
    rejected = stack.cli("submit", "a/b", "--profile", "q9", "-p", "top_k=0", check=False)
    assert (rejected.returncode, "profile" in rejected.stderr, "top_k" in rejected.stderr) == (1, True, True)
    assert "only the profiles q4, q4z" in stack.cli("submit", "a/b", "--calibrate", check=False).stderr


def test_the_examples(stack, models):
    url = stack.description["nats_url"]

    def publish():
        command = [sys.executable, EXAMPLES / "publish_submission.py", models / "example", url]
        return json.loads(subprocess.check_output(command))["submission_id"]

    def follow(until):
        command = [sys.executable, EXAMPLES / "follow_status.py", url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
            seen = [follower.stdout.readline().strip()]
            while seen[-1] != until:
                assert seen[-1], "the example ended"
                seen.append(follower.stdout.readline().strip())
            follower.terminate()
        return seen

    assert follow(f"{publish()} failed")[-2:] == ["example_v1 pending", "example_v1 failed"]
    assert "example_v1 pending" not in follow(f"{publish()} pending")


def test_the_doctor_finds_a_running_stack_sound_and_says_how_to_mend_what_is_not(stack, tmp_path, hub):
    hub.down = True
    findings = stack.json("doctor", check=False)
    assert [name for name, finding in findings.items() if not finding["ok"]] == ["hub"]
    (tmp_path / "file").touch()
    done = seatrial(
        "doctor", "--json", env={"SEATRIAL_HOME": str(tmp_path / "file"), "SEATRIAL_HARDWARE": "gpu"}, check=False
    )
    assert (done.returncode, [bool(each["remedy"]) for each in json.loads(done.stdout).values()]) == (1, [True] * 5)
