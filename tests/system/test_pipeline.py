"""The command line and the examples, against a real stack."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from seatrial_cli.services import PIPELINE, SERVICES
from tests.support.stack import seatrial
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


def routed_by_the_gateway(stack):
    url = f"{stack.description['gateway_url']}/v1/models"
    return [each["id"] for each in httpx2.get(url, headers=stack.headers, timeout=120, trust_env=False).json()["data"]]


@pytest.mark.timeout(900)
def test_the_verbs(stack, models):
    other = stack.cli("submit", models / "absent", "--no-wait").stdout.strip()
    done = stack.cli("submit", "./tiny", "--name", "[red]\x1b[2J", "-p", "best_of=2", "--json", cwd=models)
    run = json.loads(done.stdout)
    given = run["submission_id"]
    stages = [line.split()[1] for line in done.stderr.splitlines()[1:] if not line.startswith("…")]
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
    served = stack.description["gateway_url"], "--model", given
    assert stack.json("score", *served, "--samples", "2")["samples"] == 2
    assert "Recommended concurrency" in stack.cli("profile", *served, "--out", stack.home / "out").stdout
    assert {path.name for path in (stack.home / "out").iterdir()} == {"summary.json", "chart.svg"}

    assert stack.json("redeploy", given, check=False)["reason"]["code"] == "wrong_status"
    assert stack.json("teardown", given)["status"] == "torndown"
    asyncio.run(eventually(lambda: given not in routed_by_the_gateway(stack)))
    assert "is torndown" in stack.cli("chat", given, "Hello?", check=False).stderr
    again = stack.json("redeploy", given)
    assert again["stages"]["deploy"]["result"]["name"].endswith("-r2")
    assert again["stages"]["quantize"]["result"]["reused"]
    assert {again["stages"][stage]["reason"]["code"] for stage in ("score", "profile")} == {"same_result"}
    assert (again["status"], again["run"]) == ("deployed", 2)
    assert again["trace_id"] != run["trace_id"]

    collected = stack.json("gc")  # What the other tests of this stack have left.
    assert {each["kind"] for each in collected} <= {"unused"}
    assert not any(again["stages"]["quantize"]["result"]["artifact_uri"].startswith(it["uri"]) for it in collected)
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
        command = [sys.executable, EXAMPLES / "publish_submission.py", models / "example"]
        return json.loads(subprocess.check_output(command, env=os.environ | stack.env))["submission_id"]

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
