import asyncio
import json
from pathlib import Path

import pytest
from aiohttp import web

from seatrial_client.predict import Exchange
from seatrial_stress_checker.app import lifespan
from seatrial_stress_checker.check import says_nothing, tabulate
from seatrial_stress_checker.settings import StressSettings
from tests.support.predictors import chat_reply, reply, scripted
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


async def check(bus, answer, healthy=lambda: True, two_formats=False, **policy):
    profiles = {"cpu": {"stress": {"timeout": 1, "burst_timeout": 1, **policy}}}
    settings = StressSettings(**QUICK, max_attempts=2, hardware_profiles=profiles)
    async with (
        running(lifespan, settings),
        scripted(answer, bus, healthy=healthy, two_formats=two_formats) as (_, bodies),
    ):
        await accept(bus)
        await end_stage(bus, "model_v1", "deploy")
        return await outcome_of(bus, "model_v1", "stress-check"), bodies


async def test_one_bad_reply_fails_a_round_and_the_next_round_may_pass(bus):
    async def answer(number, _body):
        return reply(None) if number in (1, 3) else reply()  # The first is the warm-up, which does not count.

    outcome, bodies = await check(bus, answer)
    assert (outcome.result["rounds"], outcome.result["failed"], len(bodies)) == (2, 0, 1 + 10 + 4 + 1 + 2)
    assert {name: each["requests"] for name, each in outcome.result["probes"].items()} == {
        "burst": 4,
        "full_length": 1,
        "scripts": 2,
    }
    assert all(body["no_cache"] for body in bodies)


async def test_three_failed_rounds_fail_the_submission(bus):
    async def answer(number, _body):
        return await asyncio.Future() if number % 5 == 0 else reply()

    outcome, bodies = await check(bus, answer)
    assert outcome.reason.message.startswith("Unacceptable number of predict errors: 20.0%")
    assert (outcome.reason.fault, len(bodies)) == ("submission", 16)


@pytest.mark.parametrize("weakness", ["at once", "of full length", "in other scripts"])
async def test_a_model_with_one_weakness_is_found_out(bus, weakness):
    open_now = set()

    async def answer(number, body):
        open_now.add(number)
        await asyncio.sleep(0.05)
        text = " ".join(turn["message"] for turn in body["chat_history"])
        breaks = {
            "at once": len(open_now) > 1,
            "of full length": len(text.split()) > 1024,
            "in other scripts": "☕" in text,
        }
        open_now.remove(number)
        return web.Response(status=500) if breaks[weakness] else reply()

    reason = (await check(bus, answer))[0].reason
    assert (reason.fault, weakness in reason.message) == ("submission", True)


async def test_a_model_that_says_nothing_fails_with_examples(bus):
    async def answer(number, _body):
        return reply(["", "the the the the", "!!!!!!"][number % 3])

    reason = (await check(bus, answer))[0].reason
    assert (reason.code, "'the the the the'" in reason.message) == ("degenerate_replies", True)
    assert not any(map(says_nothing, ["No.", "bye bye", "a"]))


@pytest.mark.parametrize(
    ("said", "code"), [("Hello.", None), ("", "degenerate_replies"), (None, "stress_check_failed")]
)
async def test_a_second_format_is_checked_with_no_more_requests(bus, said, code):
    async def answer(_number, body):
        return reply() if "messages" not in body else web.Response(status=400) if said is None else chat_reply(said)

    outcome, bodies = await check(bus, answer, two_formats=True)
    if code:
        assert (outcome.reason.code, "the chat route" in outcome.reason.message) == (code, True)
    else:
        assert (len(bodies), sum("messages" in body for body in bodies)) == (1 + 5 + 4 + 1 + 2, 3)


async def test_a_latency_objective_is_held_to(bus):
    async def answer(_number, _body):
        return reply()

    assert (await check(bus, answer, latency_objective=1e-6))[0].reason.code == "too_slow"


async def test_a_proxy_that_errs_is_inconclusive_and_retried(bus):
    async def answer(_number, _body):
        return web.Response(status=502)

    outcome, bodies = await check(bus, answer)
    assert (outcome.reason.code, outcome.reason.fault, len(bodies)) == ("inconclusive", "platform", 2)


async def test_failures_while_the_health_probe_fails_too_spend_no_round(bus):
    sick = []

    async def answer(number, _body):
        sick.extend([1] * (number == 3))
        return web.Response(status=500) if number == 3 else reply()

    outcome, _ = await check(bus, answer, healthy=lambda: not (sick and sick.pop()), rounds=1)
    assert outcome.outcome == "completed"
