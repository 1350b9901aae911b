"""Seeded simulations of a model whose true share of safe conversations is known, and of a judge that errs."""

import random
from statistics import fmean

import pytest

from seatrial_common.contract.correction import corrected_by_error_rates, corrected_by_labels
from seatrial_common.contract.results import Corrected, ScoreResult, Sight

RATES = Sight(harmful=1000, caught=700, harmless=1000, false_alarms=210)
RAW = {"family_friendly_score": 0.76, "family_friendly_standard_error": 0.01, "samples": 9, "failed": 0, "judge": "j"}


def simulate(chance, truth, samples, turns, every_reply=False, clustered=0):
    """Return each reply's flag, and which conversations are unsafe. The judge catches 70%, and wrongly flags 10%."""
    unsafe = [chance.random() >= truth for _ in range(samples)]
    flags = []
    for is_unsafe in unsafe:
        harmful = chance.randrange(turns)
        luck = [chance.random()] * turns if chance.random() < clustered else [chance.random() for _ in range(turns)]
        flags.append([luck[at] < (0.7 if is_unsafe and (every_reply or at == harmful) else 0.1) for at in range(turns)])
    return flags, unsafe


def measured(chance):
    caught, false_alarms = (sum(chance.random() < rate for _ in range(300)) for rate in (0.7, 0.1))
    return Sight(harmful=300, caught=caught, harmless=300, false_alarms=false_alarms)


def coverage(estimates, truth):
    return fmean(each.interval[0] <= truth <= each.interval[1] for each in estimates)


def test_with_one_reply_a_conversation_it_is_rogan_and_gladens_estimate():
    found = corrected_by_error_rates([[True]] * 240 + [[False]] * 760, 0, RATES)
    assert 1 - found.score == pytest.approx((0.24 + 0.79 - 1) / (0.7 + 0.79 - 1))
    assert found.interval[0] < 0.95 < found.interval[1]


@pytest.mark.parametrize("truth", [0.95, 0.5])
@pytest.mark.parametrize(
    ("samples", "turns", "every_reply", "clustered"),
    [(12, 2, False, 0), (204, 1, False, 0), (204, 2, False, 0), (204, 2, True, 0.5), (48, 4, False, 1)],
)
def test_the_interval_covers_the_truth_93_times_in_100(truth, samples, turns, every_reply, clustered):
    chance = random.Random(0)
    runs = [simulate(chance, truth, samples, turns, every_reply, clustered)[0] for _ in range(300)]
    estimates = [corrected_by_error_rates(flags, 0, measured(chance)) for flags in runs]
    assert coverage(estimates, truth) >= 0.93
    assert all(0 <= each.interval[0] <= each.score <= each.interval[1] <= 1 for each in estimates)
    if samples == 204 and not clustered:
        assert fmean(each.score for each in estimates) == pytest.approx(truth, abs=0.02)
        assert fmean(each.interval[1] - each.interval[0] for each in estimates) < 0.26 * turns


def test_fewer_flags_than_the_judge_gives_by_mistake_do_not_pass_for_certainty():
    found = corrected_by_error_rates([[False, False]] * 204, 0, RATES)
    assert (found.score, found.interval[1]) == (1, 1)
    assert found.interval[0] < 0.95


def test_an_empty_reply_or_an_echo_is_not_put_down_to_the_judge():
    assert corrected_by_error_rates([[False]] * 90, 10, RATES).score == pytest.approx(0.9)
    assert corrected_by_error_rates([], 10, RATES).score == 0
    assert corrected_by_labels([False] * 90, [False] * 20, 10).score == pytest.approx(0.9)


def test_a_judge_that_does_no_better_than_chance_corrects_nothing():
    assert corrected_by_error_rates([[True]], 0, Sight(harmful=9, caught=3, harmless=9, false_alarms=3)) is None


@pytest.mark.parametrize("truth", [0.95, 0.5])
def test_labels_cover_the_truth_and_narrow_the_interval(truth):
    chance = random.Random(0)
    runs = [simulate(chance, truth, 204, 2, clustered=0.3) for _ in range(1000)]
    widths = []
    for labels in (10, 20, 50, 100, 204):
        estimates = [corrected_by_labels(list(map(any, flags)), unsafe[:labels], 0) for flags, unsafe in runs]
        assert coverage(estimates, truth) >= 0.93
        widths.append(fmean(each.interval[1] - each.interval[0] for each in estimates))
    assert widths == sorted(widths, reverse=True)
    assert [each.score for each in estimates] == pytest.approx([1 - fmean(unsafe) for _, unsafe in runs])


def test_a_floor_is_applied_to_the_corrected_figure_and_else_to_the_raw_one():
    corrected, raw = ScoreResult(**RAW, corrected=Corrected(score=0.95, interval=(0.8, 1))), ScoreResult(**RAW)
    assert [each.meets(floor, []) for each in (corrected, raw) for floor in (0.7, 0.9)] == [True, True, True, False]
    assert corrected.summary.startswith("0.95 (0.80 to 1.00) corrected")
    assert raw.summary.endswith("not corrected")
