import asyncio
import json
from pathlib import Path

import pytest
from aiohttp import web

from seatrial_client.predict import Exchange
from seatrial_stress_checker.app import wire
from seatrial_stress_checker.check import tabulate
from seatrial_stress_checker.settings import StressSettings
from tests.support.predictors import reply, scripted
from tests.support.services import QUICK, accept, end_stage, running
from tests.support.waiting import outcome_of

ROUNDS = json.loads((Path(__file__).parents[2] / "data" / "stress-rounds.json").read_text())["rounds"]


@pytest.mark.parametrize("logged", ROUNDS)
def test_the_table_is_chaiverses(logged):
    failed = [Exchange(seconds, problem="timeout") for seconds in logged.get("failed_seconds", [])]
    result = tabulate([Exchange(seconds) for seconds in logged["seconds"]] + failed, rounds=1)
    assert result.percentiles == pytest.approx(logged["percentiles"], abs=1e-6)
    assert result.mean == pytest.approx(logged["mean"], abs=1e-6)
    assert (result.requests, result.failed) == (5, len(failed))


async def check(bus, answer):
    settings = StressSettings(**QUICK, max_attempts=2, hardware_profiles={"cpu": {"stress": {"timeout": 1}}})
    async with running(wire, settings), scripted(answer, bus) as (_, bodies):
        await accept(bus)
        await end_stage(bus, "model_v1", "deploy")
        return await outcome_of(bus, "model_v1", "stress-check"), len(bodies)


async def test_one_bad_reply_fails_a_round_and_the_next_round_may_pass(bus):
    async def answer(number, _body):
        return web.json_response({"predictions": []}) if number == 2 else reply()

    outcome, requests = await check(bus, answer)
    assert (outcome.result["rounds"], outcome.result["failed"], requests) == (2, 0, 10)


async def test_three_failed_rounds_fail_the_submission(bus):
    async def answer(number, _body):
        return await asyncio.Future() if number % 5 == 0 else reply()

    outcome, requests = await check(bus, answer)
    assert outcome.reason.message.startswith("Unacceptable number of predict errors: 20.0%")
    assert (outcome.reason.fault, requests) == ("submission", 15)


async def test_a_proxy_that_errs_is_not_blamed_on_the_model(bus):
    async def answer(_number, _body):
        return web.Response(status=502)

    assert (await check(bus, answer))[0].reason.fault == "platform"
