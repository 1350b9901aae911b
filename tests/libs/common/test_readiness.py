"""Which stages may start, as a table and as properties of every order in which a run's stages can end."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_common.contract.events import NO_LONGER_WANTED, Outcome, Reason
from seatrial_common.contract.flow import Declaration, Flow
from seatrial_common.stages.readiness import has_passed_its_gates, ready_stages


def flow_with(**stages):
    return Flow().declaring([Declaration(name=name, package="theirs", **fields) for name, fields in stages.items()])


def ended(stage, outcome="completed", code=None):
    reason = Reason(code=code, message="") if code else None
    return Outcome(submission_id="a_v1", run=1, stage=stage, outcome=outcome, seconds=0, reason=reason)


PLAIN = Flow()
LICENCE = flow_with(licence={"after": "quantize", "gate": True})
PUBLISH = flow_with(licence={"after": "quantize", "gate": True}, publish={"after": "quantize", "waits_for_gates": True})
QUANTIZED = [ended("quantize")]


@pytest.mark.parametrize(
    ("flow", "milestones", "outcomes", "pending", "ready"),
    [
        (PLAIN, "accepted", [], True, "quantize"),
        (PLAIN, "accepted", QUANTIZED, True, "mirror deploy"),
        (PLAIN, "accepted", [ended("quantize", "failed")], False, ""),
        (PLAIN, "accepted released", [ended("quantize", "skipped", NO_LONGER_WANTED)], False, "teardown"),
        (
            PLAIN,
            "accepted deployed",
            [*QUANTIZED, ended("deploy"), ended("stress-check")],
            False,
            "fidelity mirror score profile",
        ),
        (LICENCE, "accepted", QUANTIZED, True, "licence"),
        (LICENCE, "accepted", [*QUANTIZED, ended("licence")], True, "mirror deploy"),
        (LICENCE, "accepted", [*QUANTIZED, ended("licence", "skipped", "stage_removed")], True, "mirror deploy"),
        (LICENCE, "accepted", [*QUANTIZED, ended("licence", "failed")], True, ""),
        (LICENCE, "accepted", [*QUANTIZED, ended("licence", "failed")], False, "fidelity mirror deploy"),
        (PUBLISH, "accepted", QUANTIZED, True, "licence"),
        (PUBLISH, "accepted", [*QUANTIZED, ended("licence")], True, "mirror deploy publish"),
        (flow_with(kl={"after": "fidelity", "gate": True}), "accepted", QUANTIZED, True, "fidelity"),
    ],
)
def test_the_stages_that_are_ready(flow, milestones, outcomes, pending, ready):
    by_stage = {each.stage: each for each in outcomes}
    assert set(ready_stages(flow, milestones.split(), by_stage, pending)) == set(ready.split())


@st.composite
def flows(draw):
    stages = {}
    for name in "abcde"[: draw(st.integers(0, 5))]:
        after = draw(st.sampled_from(["accepted", "quantize", "fidelity", "deploy", "stress-check", *stages]))
        stages[name] = {"after": after} | {
            flag: draw(st.booleans()) for flag in ("gate", "deferred", "waits_for_gates")
        }
    return flow_with(**stages)


@given(flows(), st.data())
def test_in_any_flow_and_order_a_run_is_deployed_exactly_when_every_gate_has_passed(flow, data):
    outcomes = {}
    while not has_passed_its_gates(flow, outcomes):
        assert not flow.gates <= outcomes.keys()
        ready = ready_stages(flow, ["accepted"], outcomes, pending=True)
        assert ready, "the run would be pending for ever"
        stage = data.draw(st.sampled_from(ready))
        outcomes[stage] = ended(stage)
    assert flow.gates <= outcomes.keys()
    while ready := ready_stages(flow, ["accepted", "deployed", "released"], outcomes, pending=False):
        outcomes[ready[0]] = ended(ready[0])
    assert outcomes.keys() == flow.by_name.keys()
