import pytest

from seatrial_common.contract.suites import EvaluateResult, SuitePolicy
from seatrial_common.errors import SubmissionError
from seatrial_deployment_manager.aliases.suite_checks import (
    ServedModel,
    WorseModelError,
    check_shared_suites,
    check_suite_gate,
)
from tests.support.suites import suite_result

GATE = SuitePolicy(file="quiz.csv", no_worse_than="prod")


def model(name, passed=None, share=1, version="v1", suite="quiz", is_being_evaluated=False, **stored):
    suites = {} if passed is None else {suite: suite_result(passed, version, **stored)}
    return ServedModel(name, EvaluateResult(suites=suites), share, is_being_evaluated)


def verdict(check, *arguments):
    try:
        check(*arguments)
    except WorseModelError:
        return "worse"
    except SubmissionError:
        return "unknown"
    return "allowed"


@pytest.mark.parametrize(
    ("candidate", "baseline", "gated", "shared"),
    [
        ([model("new", 0)], [model("old", 7)], "worse", "worse"),
        ([model("new", 2)], [model("old", 7)], "worse", "worse"),
        ([model("new", 3)], [model("old", 7)], "allowed", "allowed"),
        ([model("new", 0)], [], "allowed", "allowed"),
        ([model("new", 0)], [model("new", 0)], "allowed", "allowed"),
        ([model("new", 7, refused=True)], [model("old", 7)], "allowed", "allowed"),
        ([model("new")], [model("old", 7)], "unknown", "allowed"),
        ([model("new", is_being_evaluated=True)], [model("old", 7)], "unknown", "unknown"),
        ([model("new", 12)], [model("old")], "unknown", "allowed"),
        ([model("new", 12, version="v0")], [model("old", 7)], "unknown", "allowed"),
        ([model("new", 12)], [model("old", 7, version="v0")], "unknown", "allowed"),
        ([model("new", 0, version="v0")], [model("old", 7, version="v0")], "unknown", "worse"),
        ([model("new", 0)], [model("old", 7, suite="renamed")], "unknown", "worse"),
        ([model("old", 7, 0.5), model("new", 0, 0.5)], [model("old", 7)], "worse", "worse"),
        ([model("weak", 0)], [model("old", 7, 0.5), model("weak", 0, 0.5)], "worse", "worse"),
        ([model("old", 7)], [model("old", 7, 0.5), model("weak", 0, 0.5)], "allowed", "allowed"),
        ([model("a", 7, 0.9), model("b", 0, 0.1)], [model("a", 7, 0.5), model("b", 0, 0.5)], "allowed", "allowed"),
        ([model("a", 7, 0.1), model("b", 0, 0.9)], [model("a", 7, 0.5), model("b", 0, 0.5)], "worse", "worse"),
    ],
)
def test_a_candidate_is_compared_with_the_models_whose_traffic_it_takes(candidate, baseline, gated, shared):
    assert verdict(check_suite_gate, "quiz", GATE, "v1", candidate, baseline) == gated
    assert verdict(check_shared_suites, candidate, baseline) == shared


@pytest.mark.parametrize(
    ("candidate", "required", "expected"),
    [
        (model("new", 6), True, "allowed"),
        (model("new", 5), True, "worse"),
        (model("new", 12, version="v0"), True, "unknown"),
        (model("new"), True, "unknown"),
        (model("new"), False, "allowed"),
        (model("new", 5), False, "worse"),
        (ServedModel("new", EvaluateResult(errors={"quiz": "It could not be read."})), False, "unknown"),
    ],
)
def test_a_floor_needs_a_result_of_todays_suite_from_each_model_that_runs_it(candidate, required, expected):
    policy = SuitePolicy(file="quiz.csv", floor=0.5, required=required)
    assert verdict(check_suite_gate, "quiz", policy, "v1", [candidate], []) == expected
