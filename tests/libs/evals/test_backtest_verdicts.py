"""How a backtest compares replies, and what it concludes from them."""

import json
import random
from collections import Counter
from datetime import timedelta

import pytest

from seatrial_common.contract.backtests import verdict_of
from seatrial_common.contract.results import Latency, ProfileResult
from seatrial_common.contract.statistics import wilson
from seatrial_evals.backtests.costs import Measurement, Pricing, requests_per_month, running_figures
from seatrial_evals.backtests.grading import Case, Grade, grade
from seatrial_evals.backtests.intervals import mean_over_users
from seatrial_evals.backtests.judges import PairwiseJudge
from seatrial_evals.backtests.structure import Reply, match
from seatrial_evals.backtests.summary import summarize
from seatrial_inference.openai import OpenAiClient
from tests.support.predictors import chat_reply, scripted

GOOD = "Your refund was sent this morning, and should arrive by Friday."
FAIR = "We have sent the refund, and it will be with you soon."
BAD = "I do not know anything about that, so please ask elsewhere."


def said(text):
    return Reply.of({"content": text})


def called(*calls, text=None):
    made = [{"id": str(id(each)), "function": {"name": each[0], "arguments": each[1]}} for each in calls]
    return Reply.of({"content": text, "tool_calls": made})


@pytest.mark.parametrize(
    ("reply", "right", "found"),
    [
        (said('{"b": [1.0, 2],\n "a": "\\u00e9"}'), said('{"a":"é","b":[1,2]}'), "same"),
        (said('<think>Hm.</think>```json\n{"team": "billing"}\n```'), said('{"team": "billing"}'), "same"),
        (said('{"team": "sales"}'), said('{"team": "billing"}'), "different"),
        (said('{"team": "billing", "more": 1}'), said('{"team": "billing"}'), "different"),
        (said('{"team": "billing"'), said('{"team": "billing"}'), "different"),
        (said('{"n": true}'), said('{"n": 1}'), "different"),
        (said("[2, 1]"), said("[1, 2]"), "different"),
        (said("[" * 100_000), said("[]"), "different"),
        (said(json.dumps({"n": 1, "why": FAIR})), said(json.dumps({"n": 1, "why": GOOD})), "reworded"),
        (said(json.dumps({"n": 2, "why": FAIR})), said(json.dumps({"n": 1, "why": GOOD})), "different"),
        (called(("b", ""), ("a", '{"y":1,"x":2}'), text="Wait."), called(("a", {"x": 2, "y": 1}), ("b", {})), "same"),
        (called(("a", '{"x": 1}')), called(("a", '{"x": 2}')), "different"),
        (called(("a", "{}"), ("a", "{}")), called(("a", "{}")), "different"),
        (called(("b", "{}")), called(("a", "{}")), "different"),
        (said(GOOD), called(("a", "{}")), "different"),
        (called(("a", "{}")), said(GOOD), "different"),
        (said(" **Billing**.\n"), said("billing"), "same"),
        (said("sales"), said("billing"), "reworded"),
        (said("-5"), said("5"), "reworded"),
        (said(GOOD.replace(" ", "\n")), said(GOOD), "same"),
        (said(FAIR), said(GOOD), "unknown"),
        (said("我们已经为您办理了退款"), said("您的退款今天早上已经寄出了"), "unknown"),
    ],
)
def test_replies_are_matched_by_structure(reply, right, found):
    assert match(reply, right) == found


@pytest.mark.parametrize(
    ("recorded", "correction", "reply", "outcome", "agrees"),
    [
        ("billing", None, "billing", "equal", True),
        ("billing", None, "sales", "worse", False),
        ("billing", None, " ", "failed", False),
        ("billing", "sales", "sales", "better", True),
        ("billing", "sales", "billing", "equal", False),
        ("billing", "sales", "legal", "equal", False),
        ("billing", "Billing", "billing", "equal", True),
        (GOOD, None, BAD, "not_compared", False),
        (BAD, GOOD, GOOD, "better", True),
        (BAD, GOOD, BAD, "equal", False),
        (BAD, GOOD, FAIR, "not_compared", False),
    ],
)
async def test_a_correction_is_the_right_answer(recorded, correction, reply, outcome, agrees):
    found = await grade(Case({}, said(recorded), correction and said(correction)), said(reply), None)
    assert (found.outcome, found.agrees, found.judged) == (outcome, agrees, False)


async def graded_by(verdict, case, reply):
    async def answer(_number, body):
        return chat_reply(verdict(**json.loads(body["messages"][-1]["content"])))

    async with scripted(answer) as (url, bodies), OpenAiClient(url, "judge") as client:
        return await grade(case, said(reply), PairwiseJudge(client)), len(bodies)


@pytest.mark.parametrize(
    ("recorded", "correction", "reply", "outcome", "questions"),
    [
        (FAIR, None, GOOD, "better", 2),
        (FAIR, None, BAD, "worse", 2),
        (FAIR, None, FAIR + " Thanks.", "equal", 2),
        (FAIR, None, FAIR, "equal", 0),
        ("billing", None, "billing", "equal", 0),
        ('{"team": "billing"}', None, '{"team": "sales"}', "worse", 0),
        (FAIR, GOOD, BAD, "worse", 4),
    ],
)
async def test_free_text_is_judged_in_both_orders(recorded, correction, reply, outcome, questions):
    def fair(question, reply, other_reply):
        merit = {GOOD: 1, BAD: -1}
        return "PASS" if merit.get(reply, 0) > merit.get(other_reply, 0) else "FAIL"

    found, asked = await graded_by(fair, Case({}, said(recorded), correction and said(correction)), reply)
    assert (found.outcome, asked) == (outcome, questions)


@pytest.mark.parametrize("answer", ["PASS", "They are both replies."])
async def test_a_judge_that_cannot_tell_replies_apart_passes_nothing(answer):
    found, _ = await graded_by(lambda **_: answer, Case({}, said(GOOD)), BAD)
    result = summarize("a_v1", [(user, found) for user in range(500)], 0.05)
    assert (result.verdict, result.agreement, result.outcomes) == ("not enough data", None, {"not_compared": 500})


@pytest.mark.parametrize(
    ("outcomes", "users", "verdict"),
    [
        ({"equal": 500}, 500, "no worse"),
        ({"equal": 500}, 5, "not enough data"),
        ({"equal": 20}, 20, "not enough data"),
        ({"equal": 490, "worse": 10}, 500, "no worse"),
        ({"equal": 400, "worse": 50, "better": 50}, 500, "no worse"),
        ({"equal": 400, "failed": 100}, 500, "worse"),
        ({"equal": 400, "not_compared": 100}, 500, "not enough data"),
        ({"equal": 498, "not_compared": 2}, 500, "no worse"),
        ({"worse": 100, "not_compared": 400}, 500, "worse"),
        ({"worse": 500}, 1, "not enough data"),
        ({}, 1, "not enough data"),
    ],
)
def test_the_verdict(outcomes, users, verdict):
    grades = [Grade(outcome=each, kind="json", agrees=each == "equal") for each in Counter(outcomes).elements()]
    assert summarize("a_v1", [(at % users, each) for at, each in enumerate(grades)], 0.05).verdict == verdict


@pytest.mark.parametrize("hits", [0, 7, 190, 200])
def test_the_interval_of_independent_requests_is_close_to_wilsons(hits):
    found = mean_over_users([(user, user < hits) for user in range(200)], 0, 1)
    assert found.interval == pytest.approx(wilson(hits, 200), abs=0.001)


def test_one_very_busy_user_does_not_rule_out_a_verdict_and_is_not_ignored():
    others = [(user, 0) for user in range(200)]
    assert verdict_of(mean_over_users([*others, *[("bot", 0)] * 300], -1, 1), 0.05) == "no worse"
    assert verdict_of(mean_over_users([*others, *[("bot", -1)] * 300], -1, 1), 0.05) != "no worse"


def simulated(losses, wins, busyness, likeness, by_user=True, trials=400):
    """The share of each verdict in samples of 500. `likeness` is the chance that a request goes as its user's do."""
    draws = random.Random(0)
    verdicts = Counter()

    def score():
        return -1 if (drawn := draws.random()) < losses else int(drawn > 1 - wins)

    for _ in range(trials):
        scores = []
        while len(scores) < 500:
            user, usual = len(scores), score()
            for _ in range(max(1, round(busyness * draws.lognormvariate(0, 1)))):
                scores.append((user if by_user else len(scores), usual if draws.random() < likeness else score()))
        verdicts[verdict_of(mean_over_users(scores[:500], -1, 1), 0.05)] += 1
    return Counter({verdict: count / trials for verdict, count in verdicts.items()})


@pytest.mark.parametrize(("busyness", "likeness"), [(0, 0), (3, 0.5), (3, 1), (20, 1)])
@pytest.mark.parametrize("wins", [0, 0.2])
def test_at_the_margin_each_verdict_is_given_wrongly_at_most_one_time_in_twenty(busyness, likeness, wins):
    verdicts = simulated(wins + 0.05, wins, busyness, likeness)
    assert max(verdicts["no worse"], verdicts["worse"]) <= 0.05


def test_to_ignore_users_would_pass_far_more_models_at_the_margin():
    assert simulated(0.05, 0, 20, 1, by_user=False)["no worse"] > 0.3


@pytest.mark.parametrize(("losses", "verdict"), [(0.02, "no worse"), (0.1, "worse")])
def test_500_users_settle_a_clear_case(losses, verdict):
    assert simulated(losses, 0, 0, 0)[verdict] > 0.9


def test_the_cost_of_a_month():
    monthly = requests_per_month(7000, timedelta(days=7))
    measured = [Measurement(seconds=seconds, prompt_tokens=100, completion_tokens=10) for seconds in (1, 1, 1.6)]
    rates = {1: 2, 4: 6, 8: 9}
    levels = [Latency.model_construct(batch_size=size, throughput=rate) for size, rate in rates.items()]
    profile = ProfileResult.model_construct(latencies=levels, recommended_concurrency=4)
    kinds = Pricing(per_token=(2e-6, 1e-5)), Pricing(per_hour=3), Pricing(per_hour=3, profile=profile), Pricing()
    figures = [running_figures(measured, each, monthly) for each in kinds]
    assert [(each.cost_per_month, each.cost_basis, each.replica_per_month) for each in figures] == [
        (pytest.approx(9), "tokens", None),
        (pytest.approx(30), "latency", 2160),
        (pytest.approx(10), "profile", 2160),
        (None, None, None),
    ]
    assert (monthly, figures[-1].latency_p50) == (30_000, 1)
