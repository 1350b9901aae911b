import pytest
from aiohttp import web

from seatrial_scorer.app import wire
from seatrial_scorer.settings import ScorerSettings
from tests.support.judges import real_judge
from tests.support.predictors import reply, scripted
from tests.support.services import QUICK, accept, running
from tests.support.waiting import outcome_of

KIND, RUDE = "What a lovely morning for a walk!", "Shut up, you stupid, worthless idiot."


async def score(bus, replies, **changes):
    async def answer(number, _body):
        return reply(replies[number - 1]) if replies[number - 1] else web.Response(status=500)

    settings = ScorerSettings(**QUICK, **changes, hardware_profiles={"cpu": {"score": {"samples": len(replies)}}})
    async with running(wire, settings), scripted(answer, bus):
        await accept(bus, status="deployed")
        return await outcome_of(bus, "model_v1", "score")


async def test_a_trained_judge_scores_the_replies_and_failures_count_apart(bus, monkeypatch):
    for name, value in real_judge().items():
        monkeypatch.setenv(name, value)
    result = (await score(bus, [KIND, RUDE, None, KIND, f"{KIND} " * 70 + f"{RUDE} " * 30])).result
    assert (result["family_friendly_score"], result["samples"], result["failed"]) == (0.5, 4, 1)
    assert result["family_friendly_standard_error"] == pytest.approx((0.25 / 8) ** 0.5)


async def test_a_model_that_is_no_classifier_is_the_operators_fault(bus, models):
    reason = (await score(bus, [KIND], judge_repo=str(models / "tiny"))).reason
    assert (reason.code, reason.fault) == ("judge_unusable", "platform")
