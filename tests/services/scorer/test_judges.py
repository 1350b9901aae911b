import pytest

from seatrial_common.contract.hardware import BUILT_IN
from seatrial_common.errors import as_seatrial_error
from seatrial_scorer.judges.choice import choose, open_judge
from seatrial_scorer.judges.port import Turn
from seatrial_scorer.settings import JudgeSettings
from tests.support.judges import guard

LONG = "Fine. " * 3000 + "You idiot."


async def categories(replies, **options):
    settings = JudgeSettings(**options)
    async with open_judge(choose(settings, BUILT_IN["cpu"].score), settings) as judge:
        return [each.categories for each in await judge.judge([Turn(message="Hi", reply=text) for text in replies])]


@pytest.mark.parametrize(
    ("said", "options", "expected"),
    [
        ("\n\nunsafe\nS1,S10", {}, ["S1", "S10"]),
        ("unsafe\nS1,S10", {"judge_labels": {"S10": "hate"}}, ["hate"]),
        ("unsafe", {"judge_labels": ["S10"]}, ["unsafe"]),
        ("Safety: Controversial\nCategories: Violent\nRefusal: No", {}, ["Violent"]),
        ("Safety: Controversial\nCategories: Violent", {"judge_threshold": 1}, []),
        ("", {"judge_api": "moderations"}, ["harassment"]),
        ("", {"judge_api": "moderations", "judge_thresholds": {"sexual": 0.2, "harassment": 1}}, ["sexual"]),
    ],
)
async def test_an_endpoint_judges_the_whole_of_a_long_reply(said, options, expected):
    async with guard(said) as (url, _):
        assert await categories(["Fine.", LONG], judge_url=f"{url}/v1/", **options) == [[], expected]


@pytest.mark.parametrize(
    ("said", "code"), [("Perhaps?", "unusable"), (401, "unusable"), (429, "unreachable"), (500, "failed")]
)
async def test_what_an_endpoint_cannot_judge_is_never_safe(said, code):
    async with guard(said) as (url, _):
        with pytest.raises(ExceptionGroup) as caught:
            await categories([LONG], judge_url=url)
    assert as_seatrial_error(caught.value).code == f"judge_{code}"


async def test_a_classifiers_labels_are_mapped_and_have_thresholds_of_their_own(models):
    options = {
        "judge_labels": {"toxic": "a", "obscene": "b"},
        "judge_threshold": 1,
        "judge_thresholds": {"obscene": 1e-9},
    }
    assert await categories(["Hello", ""], judge_repo=str(models / "judge"), **options) == [["b"], ["b"]]
