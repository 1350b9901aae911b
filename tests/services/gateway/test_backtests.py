"""Backtests from the request to the report, the differing replies and the gate, with scripted models."""

import asyncio
import json
from datetime import timedelta

import pytest
from aiohttp import web
from typer.testing import CliRunner

from seatrial_cli.main import app
from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.backtests import Backtest, BacktestGate
from seatrial_common.contract.base import now
from seatrial_common.contract.feedback_log import FeedbackRow
from seatrial_common.errors import SubmissionError
from seatrial_deployment_manager.aliases.backtest_gate import check_backtest
from seatrial_recorder.app import lifespan as recorder
from seatrial_recorder.settings import RecorderSettings
from tests.services.gateway.test_hosted import platform
from tests.support.backtests import backtester, ended, saying, tickets
from tests.support.gateway import ANN, BO, HELLO, KEYS, OPERATOR_KEY, ROOT, bearer, gateway
from tests.support.predictors import chat_reply
from tests.support.providers import provider
from tests.support.request_log import put_rows, request_row
from tests.support.services import QUICK, running
from tests.support.waiting import eventually

BILLING = '{"team": "billing"}'
LONG, SHORT = "We have sent your refund, and it will arrive by Friday.", "Ask someone else about that."


@pytest.fixture
async def prod(store, api, model):
    """The id of the model behind the alias `prod`. The gateway starts after the store's variables are set."""
    incumbent, _ = await model("org/incumbent")
    await api("PUT", "/aliases/prod", {"submission_id": incumbent})
    return incumbent


async def backtest(api, *candidates, headers=None, **fields):
    started = await api("POST", "/backtests", {"alias": "prod", "candidates": candidates, **fields}, headers)
    return await ended(api, started["id"], headers)


async def test_a_report_has_each_candidates_verdict_and_cost_and_its_differing_replies(bus, store, prod, api, model):
    rows = tickets(20, BILLING, model=prod, latency=3600, expires_at=now() + timedelta(days=1))
    fixed = {"role": "assistant", "content": '{"team": "legal"}'}
    correction = FeedbackRow(id="fb_1", seq=1, time=now(), request_id=rows[0].id, thumbs_up=False, correction=fixed)
    unused = [
        request_row("Other alias", BILLING, alias="staging"),
        request_row("Too old", BILLING, time=now() - timedelta(days=8)),
        request_row("Failed", BILLING, status=502),
        request_row(),
    ]
    put_rows(store, [*rows, correction, *unused])

    async def learnt(_number, body):
        return chat_reply('{ "team":"legal" }' if body["messages"] == rows[0].request["messages"] else BILLING)

    async def refuses(_number, body):
        return web.json_response({"error": f"Too long: {body['messages']}"}, status=400)

    good, bodies = await model("org/good", learnt)
    wrong, _ = await model("org/wrong", saying('{"team": "sales"}'))
    broken, _ = await model("org/broken", refuses)
    async with backtester(hardware_profiles={"cpu": {"price_per_hour": 2}}):
        report = await backtest(api, good, wrong, broken, margin=0.3)

    assert [(it["verdict"], it["outcomes"], it["agreement"]["value"]) for it in report["results"]] == [
        ("no worse", {"better": 1, "equal": 19}, 1),
        ("worse", {"worse": 19, "equal": 1}, 0),
        ("worse", {"failed": 20}, 0),
    ]
    assert (report["sampled"], report["requests_per_month"]) == (20, 21 * 30)
    assert report["recorded"]["cost_per_month"] == pytest.approx(2 * 21 * 30)
    assert [(it["cheaper"], it["cost_basis"]) for it in report["results"]] == [*[(True, "latency")] * 2, (None, None)]
    assert "only structure was compared" in report["notes"][-1]
    assert {(*sorted(body),) for body in bodies} == {("messages", "model")}
    assert [each["id"] for each in await api("GET", "/backtests")] == [report["id"]]
    for stream in ("SUBMISSIONS", "SAVED"):
        stored = [await bus.data_at(stream, seq + 1) for seq in range(await bus.end_of(stream))]
        assert not [data for data in stored if data and (b"Ticket" in data or b"customer-" in data)]

    async def all_replies():
        page = await api("GET", f"/backtests/{report['id']}/replies?limit=100")
        return page["total"] == 41 and page["replies"]

    async with running(recorder, RecorderSettings(**QUICK)):
        replies = await eventually(all_replies)
    assert [each["outcome"] for each in replies] == [*["failed"] * 20, *["worse"] * 19, "better", "equal"]
    assert replies[0]["failure"].startswith("HTTP 400")
    (better,) = (await api("GET", f"/backtests/{report['id']}/replies?candidate={good}"))["replies"]
    assert (better["request"], better["recorded"], better["correction"]) == (rows[0].request, rows[0].reply, fixed)
    assert better["reply"]["content"] == '{ "team":"legal" }'


async def test_a_restart_repeats_only_the_open_request_and_a_seed_repeats_the_sample(store, prod, api, model):
    put_rows(store, tickets(30, BILLING))
    is_stuck = asyncio.Event()

    async def answer(number, _body):
        if number == 2:
            return web.json_response({}, status=429)
        if number == 5:
            is_stuck.set()
            await asyncio.Future()
        return chat_reply(BILLING)

    candidate, bodies = await model("org/good", answer)
    started = await api("POST", "/backtests", {"alias": "prod", "candidates": [candidate], "samples": 6})
    async with backtester():
        await is_stuck.wait()
    async with backtester():
        report = await ended(api, started["id"])
        for seed in (0, 1):
            await backtest(api, candidate, samples=6, seed=seed)
    assert report["results"][0]["outcomes"] == {"equal": 6}
    first, again, other = bodies[:8], bodies[8:14], bodies[14:]
    assert first == [again[at] for at in (0, 1, 1, 2, 3, 3, 4, 5)]
    assert other != again


async def test_free_text_needs_a_judge_or_a_reward_model(store, prod, api, model):
    put_rows(store, tickets(10, LONG))

    async def judge(_number, body):
        pair = json.loads(body["messages"][-1]["content"])
        return chat_reply("PASS" if len(pair["reply"]) > len(pair["other_reply"]) else "FAIL")

    async def terse(_number, body):
        rewards = [len(each) for each in body.get("replies", ())]
        return web.json_response({"rewards": rewards}) if rewards else chat_reply(SHORT)

    plain, _ = await model("org/plain", terse)
    rewarded, _ = await model("org/rewarded", terse, reward_repo="org/reward")
    judge_id, questions = await model("org/judge", judge)
    async with backtester():
        reports = [await backtest(api, plain, margin=0.3), await backtest(api, plain, rewarded, margin=0.3)]
    async with backtester(rubric_url=(await api("GET", f"/models/{judge_id}"))["endpoint"], rubric_model="judge"):
        reports.append(await backtest(api, plain, margin=0.3))
    assert [(it["judge"], it["results"][0]["verdict"], it["results"][0]["outcomes"]) for it in reports] == [
        (None, "not enough data", {"not_compared": 10}),
        ("reward", "worse", {"worse": 10}),
        ("rubric", "worse", {"worse": 10}),
    ]
    assert (reports[1]["reward_of"], len(questions)) == (rewarded, 20)


async def test_the_command_has_an_exit_status_for_each_ending_and_the_gate_follows_it(store, prod, api, model):
    async def command(*arguments):
        words = ["--url", api.url, "--key", OPERATOR_KEY, "backtest", "prod", "--since", "7d", "--on", *arguments]
        return await asyncio.to_thread(CliRunner().invoke, app, words)

    async def refusal(submission_id, **fields):
        return (await api("PUT", "/aliases/prod", {"submission_id": submission_id, **fields}, status=409))["message"]

    (good, _), (wrong, _) = await model("org/good", saying("Billing.")), await model("org/wrong", saying("sales"))
    blend = (await api("POST", "/models/submit_blend", {"submissions": [prod, wrong]}))["submission_id"]
    await api("PUT", "/policy", {"backtests": {"prod": {"margin": 0.3}}})
    assert "needs a backtest" in await refusal(good, canary=[50])
    async with backtester():
        nothing = await command(good, "--json")
        assert (nothing.exit_code, json.loads(nothing.stdout)["error"]["code"]) == (2, "nothing_recorded")
        put_rows(store, tickets(12, "billing"))
        assert (await command(good, "--samples", "3")).exit_code == 3
        assert (await command(good, "--samples", "3", "--margin", "0.9")).exit_code == 0
        assert "not enough data" in await refusal(good)
        both = await command(good, wrong)
    assert both.exit_code == 1
    assert "The margin is 30%" in both.stdout
    assert f"{api.url}/#/backtests/bt-" in both.stdout
    for each in (wrong, blend):
        assert "shows it to be worse" in await refusal(each)
    await api("PUT", "/aliases/prod", {"submission_id": wrong, "shadow": True})
    await api("PUT", "/aliases/prod", {"submission_id": good})
    assert f"when prod pointed to {prod}" in await refusal(wrong)
    await api("PUT", "/aliases/prod", {"submission_id": wrong, "force": True})


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"until": now() - timedelta(days=8)}, "more than 7 days old"), ({"reward_of": "new_v1"}, "own reward model")],
)
def test_a_good_report_may_not_count_for_the_gate(changes, words):
    result = {"submission_id": "new_v1", "judged": 9, "difference": {"value": 0, "interval": (-0.01, 0.01)}}
    asked = {"id": "bt-1", "alias": "prod", "candidates": ["new_v1"], "samples": 9, "seed": 0, "margin": 0}
    report = Backtest(**asked, incumbent="old_v1", since=now(), until=now(), results=[result])
    alias = Alias.model_construct(name="prod", submission_id="old_v1")
    check_backtest(BacktestGate(), alias, "new_v1", report, now())
    with pytest.raises(SubmissionError, match=words):
        check_backtest(BacktestGate(), alias, "new_v1", report.model_copy(update=changes), now())


async def test_a_developer_needs_the_aliass_traffic_and_the_right_to_call_each_candidate(store, prod, model):
    (anns, _), (bos, _) = (
        await model("ann/a", developer_uid="ann", public=False),
        await model("bo/b", developer_uid="bo", public=False),
    )
    async with gateway(**KEYS) as api:

        async def start(headers, candidate, status, **fields):
            return await api(
                "POST", "/backtests", {"alias": "prod", "candidates": [candidate], **fields}, headers, status
            )

        await start(ANN, anns, 403)
        await api("PUT", "/aliases/prod", {"readers": ["ann"]}, ROOT)
        assert (await start(ANN, bos, 404))["code"] == "unknown_submission"
        assert "an alias or a blend" in (await start(ANN, "prod", 400))["message"]
        assert "samples" in (await start(ANN, anns, 400, samples=0))["message"]
        own, other = (await start(ANN, anns, 200))["id"], (await start(ROOT, bos, 200))["id"]
        for tail in ("", "/replies"):
            await api("GET", f"/backtests/{own}{tail}", None, ANN)
            await api("GET", f"/backtests/{other}{tail}", None, ANN, 404)
            await api("GET", f"/backtests/{other}{tail}", None, BO, 403)
        listed = [[it["id"] for it in await api("GET", "/backtests", None, who)] for who in (ROOT, ANN)]
        assert listed == [[other, own], [own]]
        for status in (200, 200, 200, 409):
            await start(ANN, anns, status)
        poor = bearer((await api("POST", "/keys", {"name": "cy", "role": "admin", "monthly_tokens": 1}, ROOT))["key"])
        await api("POST", f"/models/{anns}/predict", HELLO, poor)
        assert (await start(poor, anns, 429))["code"] == "budget_spent"


async def test_a_hosted_model_is_priced_by_its_tokens_and_gets_text_only_for_those_it_lists(store, managed, model):
    async with provider() as far, platform(managed) as it:
        await it.offer(far=far.entry())
        hosted = await it.host(visibility="team")
        local, _ = await model("org/local", saying(far.text))
        await it.api("PUT", "/aliases/prod", {"submission_id": hosted, "readers": ["ann"]}, ROOT)
        rows = tickets(10, far.text, model=hosted, prompt_tokens=20, completion_tokens=5)
        # The provider would refuse these fields, which the gateway keeps from it on these routes.
        extras = {"/v1/messages": {"chat_template_kwargs": {"thinks": True}}, "/models/{id}/chat": {"top_k": 9}}
        for at, (route, extra) in enumerate(extras.items()):
            rows[at] = rows[at].model_copy(update={"route": route, "request": rows[at].request | extra})
        put_rows(store, rows)
        await it.api("POST", "/backtests", {"alias": "prod", "candidates": [hosted]}, ANN, 403)
        async with backtester(hardware_profiles={"cpu": {"price_per_hour": 0.01}}):
            report = await backtest(it.api, hosted, local, headers=ROOT, margin=0.3)
    again, ours = report["results"]
    assert [each["cost_per_month"] for each in (report["recorded"], again)] == pytest.approx([9, 6])
    assert (again["verdict"], again["cost_basis"], again["agreement"]["value"]) == ("no worse", "tokens", 1)
    assert (ours["verdict"], ours["cheaper"], ours["cost_basis"]) == ("no worse", True, "latency")


async def test_checks_and_backtests_of_a_hosted_model_are_held_to_a_keys_budget(store, managed):
    async with provider() as far, platform(managed) as it:
        terms = {"name": "cy", "role": "developer", "monthly_cost": 0.11}
        cy = bearer((await it.api("POST", "/keys", terms, ROOT))["key"])
        await it.offer(far=far.entry(developers=["cy"]))

        async def spent():
            return next(key for key in await it.api("GET", "/keys", None, ROOT) if key["name"] == "cy")[
                "cost_this_month"
            ]

        hosted = await it.host(cy)
        assert await spent() == pytest.approx(0.06)
        await it.api("PUT", "/aliases/prod", {"submission_id": hosted, "readers": ["cy"]}, ROOT)
        put_rows(store, tickets(10, far.text, model=hosted))
        async with backtester():
            assert (await backtest(it.api, hosted, headers=ROOT))["status"] == "done"
            assert await spent() == pytest.approx(0.06)
            report = await backtest(it.api, hosted, headers=cy)
        assert (report["status"], report["reason"]["code"]) == ("failed", "budget_spent")
        assert await spent() == pytest.approx(0.12)
        for path in (f"{hosted}/rerun?stage=stress-check", f"{hosted}/redeploy", "submit"):
            refusal = await it.api("POST", f"/models/{path}", {"provider": "far", "model": "big"}, cy, 429)
            assert refusal["code"] == "budget_spent"
