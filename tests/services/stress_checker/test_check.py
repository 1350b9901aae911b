import asyncio
import json
from pathlib import Path

import pytest
from aiohttp import web

from seatrial_inference.predict import Exchange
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
    profiles = {"cpu": {"stress": {"timeout": 60, "burst_timeout": 60, **policy}}}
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

    outcome, bodies = await check(bus, answer, timeout=1)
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


async def test_a_few_empty_replies_are_not_taken_for_all(bus):
    async def answer(number, body):
        return chat_reply("Hello." * (number > 13)) if "messages" in body else reply()

    assert (await check(bus, answer, two_formats=True))[0].outcome == "completed"


def is_brief(body):
    return body.get("generation_params", {}).get("max_output_tokens", body.get("max_tokens")) == 8


@pytest.mark.parametrize(
    ("policy", "said", "whole"),
    [
        ({}, "Hello.", 3),
        ({"latency_objective": 60}, "Hello.", 6),
        ({"burst_timeout": 30}, "Hello.", 7),
        ({"brief_after": None}, "Hello.", 12),
        ({}, "Round and round we go. " * 3, 12),
    ],
)
async def test_a_slow_model_gives_only_the_whole_replies_that_could_show_something(bus, policy, said, whole):
    """A whole reply takes 0.1 s for one token of 64, so a burst of four that ran to the limit would take 26 s."""

    async def answer(_number, body):
        await asyncio.sleep(0 if is_brief(body) else 0.1)
        text = said[:22] if is_brief(body) else said
        return chat_reply(text, tokens=1) if "messages" in body else reply(text, tokens=8)

    usual = {"timeout": 3600, "burst_timeout": 36000, "brief_after": 0.05}
    outcome, bodies = await check(bus, answer, two_formats=True, **usual | policy)
    assert (len(bodies), sum(not is_brief(body) for body in bodies)) == (13, whole)
    if said == "Hello.":
        assert (outcome.result["requests"], outcome.result["percentiles"]["5"] >= 0.1) == (5, True)
    else:
        assert outcome.reason.code == "degenerate_replies"


async def test_a_brief_reply_that_leaves_no_time_for_a_whole_one_is_no_pass(bus):
    async def answer(_number, body):
        reading = 0.8 * (len(body["chat_history"]) > 2)
        await asyncio.sleep(reading + (0 if is_brief(body) else 0.3))
        return reply(tokens=8 * 64)

    assert "of full length" in (await check(bus, answer, timeout=1, brief_after=0.05, burst=0))[0].reason.message


async def test_a_variant_does_not_repeat_what_its_server_has_just_proved(bus):
    async def answer(*_):
        return reply()

    reused = []
    async with running(lifespan, StressSettings(**QUICK)):
        for number, (server, params) in enumerate([("a", {}), ("a", {"top_k": 1}), ("a", {"best_of": 9}), ("b", {})]):
            async with scripted(answer, bus, named := f"model_v{number}"):
                await accept(bus, named, generation_params=params)
                await end_stage(bus, named, "quantize", result={"artifact_uri": "s3://b/a/"})
                await end_stage(bus, named, "deploy", result={"server": server})
                probes = (await outcome_of(bus, named, "stress-check")).result["probes"]
            reused.append({name for name, each in probes.items() if each["reused"]})
    assert reused == [set(), {"burst", "full_length"}, set(), set()]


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
