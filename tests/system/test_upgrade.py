"""Homes that each earlier release's own code has made and left, opened by today's."""

import json
import os
import signal
from collections import Counter
from contextlib import suppress

import aiohttp
import pytest

import seatrial
from seatrial_common.commands.submissions import submit
from seatrial_common.contract.events import HealthChanged, Outcome, Progress, Receipt
from seatrial_common.contract.feedback import Rating
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.process.ports import free_port
from seatrial_common.queries.submissions import read_logs
from tests.support import greeting_gate, tiny
from tests.support.adapters import save_adapter
from tests.support.gateway import Client
from tests.support.leaks import all_events
from tests.support.page_blocks import block_with, run_script
from tests.support.releases import FIRST_RELEASE, SECOND_RELEASE, unpack_release
from tests.support.services import SMALL_CHECKS
from tests.support.stack import Stack
from tests.support.waiting import eventually, status_is

STAGES = ["quantize", "fidelity", "deploy", "stress-check", "score", "profile"]
HELLO = {"chat_history": [{"sender": "user", "message": "Hello."}]}


def code_of(commit, tmp_path):
    return unpack_release(commit, tmp_path / "release") or pytest.skip(f"the git history lacks {commit}")


async def interrupt(stack, bus, given, stage, service):
    """Kill a service while it works on a stage of the run."""

    async def is_working():
        step = await bus.get(Progress, stage=stage, submission_id=given)
        return step and not step.waiting

    await eventually(is_working)
    os.kill(stack.description["pids"][service], signal.SIGKILL)
    os.kill(stack.process.pid, signal.SIGTERM)


async def has_logged_its_start(bus, given, stage):
    """A line is sent some time after it is logged, and is lost if its service is killed before that."""
    return any(line.entry == "Stage started" and line.fields["stage"] == stage for line in await read_logs(bus, given))


async def answers(client, name):
    """A server that was restarted with the stack is away for a moment."""
    with suppress(seatrial.SeatrialError):
        return await client.predict(name, PredictRequest(**HELLO))


@pytest.mark.timeout(600)
async def test_a_run_in_mid_stage_finishes_with_no_stage_run_twice_and_a_blocked_intake_recovers(
    home, models, tmp_path
):
    with Stack(home, models, PYTHONPATH=code_of(FIRST_RELEASE, tmp_path)) as old:
        assert "No such command" in old.cli("stages", check=False).stderr
        async with old.connect() as bus:
            # Its own temperature keeps the second run from reusing its score and profile, if those end first.
            served = old.cli("submit", models / "tiny", "-p", "temperature=0.7", "--no-wait").stdout.strip()
            await status_is(bus, served, "deployed")
            given = old.cli("submit", models / "tiny", "--no-wait").stdout.strip()
            await eventually(lambda: has_logged_its_start(bus, given, "stress-check"))
            os.kill(old.description["pids"]["stress-checker"], signal.SIGKILL)
            await bus.send("submission.created", {"model_repo": "org/a-.git.git"})
            behind = await bus.send("submission.created", {"model_repo": str(models / "tiny"), "profile": "q4"})
            os.kill(old.process.pid, signal.SIGTERM)
            assert await bus.get(Receipt, seq=behind) is None

    port = free_port()
    with Stack(home, models, "--stage", greeting_gate.__file__, SEATRIAL_GATEWAY_PORT=str(port)) as new:
        async with seatrial.connect(new.description["nats_url"]) as client:
            report = await client.wait_for_report(given)
            assert {name: it.outcome for name, it in report.stages.items()} == dict.fromkeys(STAGES, "completed")
            begun = Counter(line.fields["stage"] for line in await client.logs(given) if line.entry == "Stage started")
            assert begun.pop("stress-check") >= 2  # The one that was interrupted.
            assert begun == dict.fromkeys(set(STAGES) - {"stress-check"}, 1)
            assert await client.chat(given, "Hello") is not None
            assert (await client.wait("tiny_v3")).status == "deployed"
            await eventually(lambda: answers(client, served))
            assert list(home.glob("workloads/tiny-v1/pid"))
            await client.teardown(served)
            async with new.connect() as bus:
                await status_is(bus, served, "torndown")
            assert not list(home.glob("workloads/tiny-v1/pid"))
        urls = {key: value for key, value in new.description.items() if key.endswith("_url")}

    with Stack(home, models) as again:  # A home keeps its ports, and its declarations.
        assert {key: again.description[key] for key in urls} == urls
        assert urls["gateway_url"].endswith(f":{port}")
        # A worker that could not release its lease in time counts as running until that expires.
        await eventually(lambda: "greeting  gate, from greeting_gate, no worker" in again.cli("stages").stdout)


@pytest.mark.timeout(600)
async def test_variants_an_adapter_a_canary_usage_and_a_sleeping_server_carry_on(home, models, tmp_path):
    root = tmp_path / "models"
    tiny.causal_lm(root / "base")
    tiny.causal_lm(root / "drowsy", num_hidden_layers=1)
    save_adapter(root / "lora", root / "base")
    settings = {
        "SEATRIAL_MODEL_ROOTS": str(root),
        "SEATRIAL_HARDWARE_PROFILES": json.dumps(
            {"cpu": SMALL_CHECKS, "drowsy": {**SMALL_CHECKS, "base": "cpu", "sleep_after": 1}}
        ),
    }

    async def start(repo, **fields):
        return (await submit(bus, {"model_repo": str(root / repo), "fidelity": False, **fields})).submission_id

    async def sleeps():
        return (health := await bus.get(HealthChanged, submission_id=sleeper)) and health.health == "asleep"

    async def requests_counted():
        return (await api("GET", "/usage"))["total"]["requests"]

    async def all_rated():
        rating = await bus.get(Rating, submission_id=adapter)
        return rating and (rating.battles, rating.thumbs_up, rating.thumbs_down) == (1, 1, 1) and rating

    async def comments():
        return [each.text for each in await client.feedback(adapter)]

    async def has_left_the_streams():
        return "COMMENT" not in await all_events(bus)

    async def is_erased():
        return (await client.erasure("ann")).done

    with Stack(home, models, PYTHONPATH=code_of(SECOND_RELEASE, tmp_path), **settings) as old:
        async with old.connect() as bus, aiohttp.ClientSession() as session:
            api = Client(old.description["gateway_url"], session)
            for stage in ("score", "profile"):  # Their work is still queued when the stack stops.
                old.cli("pause", stage)
            incumbent, variant = await start("base"), await start("base", formatter="chat_template")
            adapter = await start("lora", base_repo=str(root / "base"))
            sleeper = await start("drowsy", hardware="drowsy")
            for given in (incumbent, variant, adapter, sleeper):
                await status_is(bus, given, "deployed")
            await api("PUT", "/aliases/prod", {"submission_id": incumbent})
            alias = await api("PUT", "/aliases/prod", {"submission_id": variant, "canary": [50]})
            greedy = HELLO | {"generation_params": {"temperature": 0, "best_of": 1, "max_output_tokens": 8}}
            said = {
                given: (await api("POST", f"/models/{given}/predict", greedy))["predictions"]
                for given in (incumbent, variant, adapter)
            }

            async def all_counted():
                return await requests_counted() == len(said)

            await eventually(all_counted)
            for name in ("ann", "bo"):
                thumb = {"kind": "thumbs", "submission_id": adapter, "thumbs_up": name == "ann", "user_id": name}
                await api("POST", "/feedback", thumb | {"text": f"COMMENT-{name}"})
            await api("POST", "/feedback", {"battle_id": "1", "winner": adapter, "loser": incumbent})
            rated = await eventually(all_rated)
            await eventually(sleeps)
            interrupted = await start("base", profile="q4")
            await interrupt(old, bus, interrupted, "quantize", "quantizer")
            assert await bus.get(Outcome, stage="deploy", submission_id=interrupted) is None

    with Stack(home, models, **settings) as new:
        gateway = new.description["gateway_url"]
        session = aiohttp.ClientSession(headers=new.headers)
        async with new.connect() as bus, session, seatrial.connect(gateway) as client:
            api = Client(gateway, session)
            assert await requests_counted() == len(said)
            listed = run_script(block_with("upgrading", "seatrial status"), env=new.env | {"COLUMNS": "200"})
            assert [given for given in (*said, sleeper, interrupted) if given not in listed] == []
            await eventually(has_left_the_streams)
            assert await comments() == ["COMMENT-bo", "COMMENT-ann"]
            await client.erase("ann")
            assert (await api("GET", "/aliases/prod"))["canary"] == alias["canary"] | {"forced": False}
            for given, before in said.items():
                await eventually(lambda given=given: answers(client, given))
                assert (await api("POST", f"/models/{given}/predict", greedy))["predictions"] == before
            assert await answers(client, "prod")
            assert await sleeps()
            await eventually(lambda: answers(client, sleeper))

            await client.teardown(adapter)
            await status_is(bus, adapter, "torndown")
            assert await answers(client, variant)
            for stage in ("score", "profile"):
                new.cli("resume", stage)
            for given in (variant, interrupted):
                report = await client.wait_for_report(given)
                assert report.status.status == "deployed"
                assert all(report.stages[stage].result for stage in ("score", "profile"))
            await eventually(is_erased)
            assert await comments() == ["COMMENT-bo", ""]
            assert (await all_rated()).rating == pytest.approx(rated.rating, abs=1)
