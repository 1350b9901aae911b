import pytest

from seatrial_common.contract.flow import Declaration, Flow
from seatrial_common.contract.inbound import InvalidInputError


def flow(*stages, package="theirs", onto=None):
    """Each stage is `name<after`, with `!` for a gate."""
    parts = [(*each.rstrip("!").split("<"), each.endswith("!")) for each in stages]
    return (onto or Flow()).declaring([Declaration(name=n, after=a, gate=g, package=package) for n, a, g in parts])


@pytest.mark.parametrize(
    ("stages", "blocked", "last_gates"),
    [
        ([], {"fidelity": []}, "stress-check"),
        (["a<quantize"], {"fidelity": []}, "stress-check"),
        (["a<accepted!"], {"quantize": ["a"], "fidelity": []}, "a stress-check"),
        (["a<quantize!"], {"fidelity": [], "mirror": ["a"], "deploy": ["a"]}, "a stress-check"),
        (["b<a!", "a<deploy"], {"fidelity": [], "stress-check": ["a", "b"]}, "b stress-check"),
        (["a<fidelity!"], {"mirror": ["fidelity", "a"], "deploy": ["fidelity", "a"]}, "a stress-check"),
        (["a<stress-check!"], {"fidelity": []}, "a"),
    ],
)
def test_a_gate_holds_back_the_next_built_in_stage_and_deployed(stages, blocked, last_gates):
    assert (flow(*stages).blocked, flow(*stages).last_gates) == (blocked, set(last_gates.split()))


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        (["a<a"], "cycle: a after a"),
        (["c<a", "a<b", "b<a"], "cycle: a after b after a"),
        (["a<deployed!"], "cycle: a after deployed, and deployed waits for the gate a"),
        (["a<score!"], "cycle: a after score after deployed"),
        (["a<quantise"], "a follows quantise, which is unknown. It may follow quantize,"),
        (["score<deployed"], "score is taken by a built-in stage"),
        (["a<deploy", "a<deploy"], "a is taken: two stages"),
        (["mine<quantize"], "mine is taken by a stage of the package others"),
        ([f"s{number}<deploy" for number in range(60)], "the limit is 64"),
    ],
)
def test_a_wrong_declaration_is_named(stages, cause):
    with pytest.raises(InvalidInputError, match=cause):
        flow(*stages, onto=flow("mine<quantize", package="others"))


def test_its_own_package_may_make_a_stage_a_gate_and_may_not_move_it():
    assert "a" in flow("a<deploy!", onto=flow("a<deploy")).gates
    with pytest.raises(InvalidInputError, match="follows deploy, not quantize"):
        flow("a<quantize", onto=flow("a<deploy"))


@pytest.mark.parametrize(("name", "cause"), [("deploy", "built in"), ("a", "b follows a")])
def test_a_stage_that_is_needed_stays(name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        flow("a<deploy", "b<a").without(name)
