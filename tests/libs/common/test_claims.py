from dataclasses import replace
from itertools import product

import pytest

from seatrial_common.stages.claims import Claim, Kind, Priority, is_overdue

CLAIMS = {
    "quantize": (Priority.URGENT, Kind.LOADING),
    "evaluation": (Priority.URGENT, Kind.CHECK),
    "fidelity gate": (Priority.REQUIRED, Kind.FIDELITY),
    "floor's score": (Priority.REQUIRED, Kind.SCORE),
    "fidelity": (Priority.BACKGROUND, Kind.FIDELITY),
    "score": (Priority.BACKGROUND, Kind.SCORE),
    "profile": (Priority.BACKGROUND, Kind.TIMING),
}


def claim(name, since=0, is_running=False):
    priority, kind = CLAIMS[name]
    return Claim(priority, since, f"id{since}", kind, is_running)


@pytest.mark.parametrize(
    ("running", "newcomer", "expected"),
    [
        ("quantize", "quantize", "runs beside it"),
        ("quantize", "evaluation", "runs beside it"),
        ("quantize", "floor's score", "runs beside it"),
        ("quantize", "score", "waits"),
        ("evaluation", "evaluation", "waits"),
        ("fidelity gate", "evaluation", "interrupts it"),
        ("floor's score", "evaluation", "interrupts it"),
        ("fidelity", "evaluation", "interrupts it"),
        ("fidelity", "floor's score", "interrupts it"),
        ("fidelity", "score", "runs beside it"),
        ("score", "score", "waits"),
        ("score", "profile", "waits"),
        ("profile", "quantize", "interrupts it"),
        ("profile", "fidelity gate", "interrupts it"),
        ("profile", "profile", "waits"),
    ],
)
def test_what_a_newcomer_does(running, newcomer, expected):
    first, second = claim(running, 1, is_running=True), claim(newcomer, 2)
    found = "runs beside it" if second.may_start([first]) else "waits"
    assert ("interrupts it" if first.is_outranked([second]) else found) == expected


def test_of_two_that_wait_the_higher_priority_and_then_the_earlier_goes_first():
    for one, other in product(CLAIMS, repeat=2):
        early, late = claim(one, 1), claim(other, 2)
        if early.conflicts_with(late):
            overtakes = late.priority < early.priority
            assert (early.may_start([late]), late.may_start([early])) == (not overtakes, overtakes)


def test_a_claim_is_read_back_from_its_key():
    for name, is_running in product(CLAIMS, (False, True)):
        each = replace(claim(name, 1_800_000_000_000), is_running=is_running)
        assert Claim.from_key(each.key) == each


def test_outranked_work_is_overdue_for_ever_longer_spells():
    overdue = [seconds for seconds in range(5, 2000, 10) if is_overdue(seconds)]
    assert overdue == [*range(305, 330, 10), *range(605, 660, 10), *range(1205, 1320, 10)]
