"""SIGKILL at the worst moments."""

import asyncio
import json
import os
import shutil
import signal

import pytest

from seatrial_common.commands.operations import set_pause
from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import Outcome, Progress, StatusChanged
from seatrial_runtimes.local.files import locked
from tests.support.page_blocks import block_with, run_script
from tests.support.services import SMALL_CHECKS
from tests.support.stack import Stack, processes_in
from tests.support.waiting import events, eventually, outcome_of, status_is

WORKERS = {
    "quantize": "quantizer",
    "fidelity": "quantizer",
    "deploy": "deployer",
    "stress-check": "stress-checker",
    "score": "scorer",
    "profile": "profiler",
}
BRIEF_STAGES = ("deploy", "fidelity", "profile")


async def test_killing_every_service_in_mid_stage_loses_nothing(tmp_path, models):
    async def kill(service):
        pid = stack.description["pids"][service]
        os.kill(pid, signal.SIGKILL)
        await eventually(lambda: stack.description["pids"][service] != pid)

    async def working(stage):
        step = await bus.get(Progress, stage=stage)
        return step and not step.waiting

    async def kill_during(stage):
        await eventually(lambda: working(stage), 240)
        assert await bus.get(Outcome, stage=stage) is None
        await kill(WORKERS[stage])

    def starts_blocked():
        """A stage that needs a job or a predictor would otherwise take a second, and might end before it is killed."""
        return locked(stack.home / "workloads" / ".lock")

    async def kill_during_brief(stage):
        with starts_blocked():
            await set_pause(bus, Pause(stage=stage, paused=False))
            await kill_during(stage)
        await outcome_of(bus, given, stage)

    long_check = json.dumps({"cpu": {**SMALL_CHECKS, "stress": {"requests": 30}}})
    with Stack(tmp_path / "home", models, SEATRIAL_HARDWARE_PROFILES=long_check, SEATRIAL_ACK_WAIT="2") as stack:
        async with stack.connect() as bus:
            for stage in BRIEF_STAGES:
                await set_pause(bus, Pause(stage=stage, paused=True))
            with starts_blocked():
                given = (await submit(bus, {"model_repo": str(models / "tiny")})).submission_id
                await asyncio.gather(kill("deployment-manager"), kill_during("quantize"))
            await outcome_of(bus, given, "quantize")
            await asyncio.gather(kill_during_brief("deploy"), kill_during("stress-check"), kill_during("score"))
            await outcome_of(bus, given, "score")
            for stage in ("fidelity", "profile"):
                await kill_during_brief(stage)
            await request(bus, "deactivate", given)
            await kill("deployment-manager")
            await status_is(bus, given, "torndown")

            outcomes = [(each.stage, each.outcome) for each in await events(bus, Outcome)]
            assert sorted(outcomes) == sorted((stage, "completed") for stage in [*WORKERS, "teardown"])
            statuses = [each.status for each in await events(bus, StatusChanged)]
            assert statuses == ["pending", "deployed", "inactive", "torndown"]
            assert list(stack.home.glob("workloads/*/")) == []
    assert processes_in(stack.home) == []


@pytest.mark.timeout(900)  # It starts four stacks.
async def test_a_killed_stack_is_taken_over_beside_another_and_a_copy_of_its_home_restores_it(tmp_path, models):
    with Stack(tmp_path / "home", models) as killed:
        async with killed.connect() as bus:
            given = (await submit(bus, {"model_repo": str(models / "tiny")})).submission_id
            await status_is(bus, given, "deployed")
        killed.process.kill()
        killed.process.wait()

        neighbour = Stack(tmp_path / "other", models, SEATRIAL_WARM_START="false")  # It runs no model.
        with Stack(tmp_path / "home", models) as stack, neighbour as other:
            assert other.json("status") == []
            await eventually(lambda: stack.cli("chat", given, "Still there?", check=False).returncode == 0)
            before = stack.json("status", given)
    run_script(block_with("operations", "cp -a"), {"~/.seatrial": "home", "~/seatrial-backup": "backup"}, cwd=tmp_path)
    shutil.rmtree(tmp_path / "home")
    with Stack(tmp_path / "backup", models) as restored:
        assert restored.json("status", given)["stages"]["quantize"] == before["stages"]["quantize"]
        await eventually(lambda: restored.cli("chat", given, "And now?", check=False).returncode == 0)
    assert processes_in(tmp_path) == []
