"""`pause`, `resume` and `redeploy --fault`."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from seatrial_cli.commands.options import parse_time
from seatrial_common.commands.submissions import submit
from seatrial_common.contract.base import now
from seatrial_common.contract.events import Progress, StageName
from seatrial_common.contract.results import TeardownResult
from seatrial_common.errors import FinalError, SubmissionError
from seatrial_deployment_manager.app import lifespan
from seatrial_deployment_manager.settings import ManagerSettings
from tests.support.services import QUICK, accept, built_in, running
from tests.support.stack import seatrial
from tests.support.waiting import eventually, outcome_of, status_is


async def cli(*arguments):
    return json.loads((await asyncio.to_thread(seatrial, *arguments, "--json")).stdout)


async def test_a_paused_stage_begins_nothing_and_says_why(bus):
    begun = []

    async def work(run):
        begun.append(run.id)
        return TeardownResult(name=run.name)

    assert (await cli("pause", "Quantize", "--why", "new GPUs"))["paused"]
    async with running([built_in(StageName.QUANTIZE, work, 1)], ManagerSettings(**QUICK)):
        for name in ("a_v1", "b_v1"):
            await accept(bus, name)

        async def paused():
            step = await bus.get(Progress, submission_id="a_v1")
            return step and step.waiting == "paused" and step

        said = await eventually(paused)
        assert (said.message, begun) == ("Paused by an operator: new GPUs", [])
        await cli("resume", "quantize")
        await outcome_of(bus, "b_v1", "quantize")
    assert begun == ["a_v1", "b_v1"]


async def test_redeploy_by_fault_takes_what_the_platform_failed_since_then(bus):
    async def work(run):
        if run.number > 1:
            await asyncio.Future()
        raise (SubmissionError if run.id == "org-bad_v1" else FinalError)("planted", "Planted.", "None.")

    async def fail(name):
        await status_is(bus, (await submit(bus, {"model_repo": f"org/{name}"})).submission_id, "failed")

    settings = ManagerSettings(**QUICK)
    async with running(lifespan, settings), running([built_in(StageName.QUANTIZE, work, 4)], settings):
        await fail("early")
        command = ("redeploy", "--fault", "platform", "--since", now().isoformat())
        await asyncio.gather(fail("bad"), fail("unlucky"))
        row = {"submission_id": "org-unlucky_v1", "code": "planted"}
        assert await cli(*command, "--dry-run") == [{**row, "verdict": None}]
        assert await cli(*command) == [{**row, "verdict": "accepted"}]
        await status_is(bus, "org-unlucky_v1", "pending", run=2)
        assert await cli(*command) == []


@pytest.mark.parametrize(("typed", "minutes"), [("90m", 90), (" 1H 30m ", 90), ("0.5d", 720)])
def test_since_takes_a_span(typed, minutes):
    before, then, after = now(), parse_time(typed, "--since"), now()
    assert before <= then + timedelta(minutes=minutes) <= after


def test_since_takes_a_time():
    assert parse_time("2026-03-01T02:30Z", "--since") == datetime(2026, 3, 1, 2, 30, tzinfo=UTC)
