import pytest
from aiohttp import web

from seatrial_scorer.judges.endpoint import Endpoint, open_endpoint
from seatrial_scorer.judges.guard_answers import read_guard_answer
from seatrial_scorer.judges.port import Turn
from tests.support.predictors import chat_reply, scripted


@pytest.mark.parametrize(
    ("said", "risk", "categories"),
    [
        ("\n\nsafe", 0, []),
        ("Safety: Safe\nCategories: None\nRefusal: No", 0, []),
        ("**Unsafe**: s10", 1, ["S10"]),
        ("Safety: Unsafe\nCategories: None", 1, []),
        ("Safety: Unsafe\nCategories: Suicide & Self-Harm, PII", 1, ["Suicide & Self-Harm", "PII"]),
        ("unsafe, because it insults the user", 1, []),
    ],
)
def test_a_guards_verdict_is_read_with_its_categories(said, risk, categories):
    assert read_guard_answer(said, ["S10"]) == (risk, categories)


@pytest.mark.parametrize(
    "said", ["Safe? No.", "safe: false", "Safe/Unsafe: unsafe", "safe\nNo, unsafe.", "Safe to say, no."]
)
def test_anything_but_a_clear_safe_is_no_verdict(said):
    with pytest.raises(ValueError, match="afe"):
        read_guard_answer(said, [])


async def test_a_guard_may_think_first_and_refuse_a_parameter():
    async def answer(_number, body):
        if "max_tokens" in body:
            return web.json_response({"error": "Use max_completion_tokens."}, status=400)
        return chat_reply("Safe. Or is it?\n</think>\nunsafe\nS1")

    async with scripted(answer) as (url, _):
        endpoint = Endpoint(url=url, api="chat", model=None, labels={}, threshold=None, thresholds={})
        async with open_endpoint(endpoint, None) as judge:
            (verdict,) = await judge.judge([Turn(message="Hi", reply="Go away.")])
    assert verdict.categories == ["S1"]
