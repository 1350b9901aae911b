import pytest

from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_evals.space import Candidate, Space
from seatrial_evals.suites import Suite
from tests.support.services import submission


def challengers(space, suite=None, **submitted):
    cases = Suite.model_validate({"cases": [{"prompt": "Hi", "exact": "Hello"}], **(suite or {})})
    return parse(Space, space).challengers(submission(**submitted), cases)


def test_combinations_that_would_answer_alike_are_tried_once_and_the_submissions_own_is_left_out():
    found = challengers(
        {"system_prompt": [None, "Be brief.", " Be brief.\n"], "temperature": ["0", 1], "top_k": [5, 9]}
    )
    assert [(each.system_prompt, *each.sampling.values()) for each in found] == [
        (None, 1, 5),
        (None, 1, 9),
        ("Be brief.", 0, 5),
        ("Be brief.", 1, 5),
        ("Be brief.", 1, 9),
    ]


def test_a_setting_that_is_left_out_keeps_the_submissions_value():
    found = challengers({"top_p": 0.5}, system_prompt="Be kind.", generation_params={"temperature": 0.7, "best_of": 2})
    assert found == [Candidate(system_prompt="Be kind.", sampling={"temperature": 0.7, "top_p": 0.5})]


def test_a_hosted_model_can_try_a_prompt_but_no_adapter():
    hosted = {"model_repo": None, "provider": "far", "model": "big"}
    assert challengers({"system_prompt": "Be brief."}, **hosted) == [Candidate(system_prompt="Be brief.")]
    with pytest.raises(InvalidInputError, match="adapter: a hosted model"):
        challengers({"adapter": [None, "org/lora"]}, **hosted)


@pytest.mark.parametrize(
    ("space", "suite", "cause"),
    [
        ({}, None, "should give values for some of system_prompt, adapter"),
        ({"temprature": [1]}, None, "temprature: unknown key"),
        ({"top_p": [0.5, 2]}, None, "top_p.1: should be less than or equal to 1"),
        ({"top_p": [0.5]}, None, "at temperature 0"),
        ({"top_k": [*range(1, 40)], "temperature": [*range(40)]}, None, "1,560 combinations"),
        ({"temperature": [1]}, {"temperature": 0}, "the suite sets its own"),
        ({"system_prompt": ["Be brief."]}, {"system": "Be kind."}, "move the suite's `system`"),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused_with_the_cause(space, suite, cause):
    with pytest.raises(InvalidInputError, match=cause):
        challengers(space, suite)
