"""A seeded simulation of canaries, each looked at after every 400 requests of the alias."""

import numpy as np
import pytest

from seatrial_common.contract.aliases import Canary
from seatrial_common.records.canaries import LATENCY_EDGES, Traffic
from seatrial_deployment_manager.aliases.evidence import Evidence, judge

USUAL = {"errors": 0.002, "seconds": 1, "dislike": 0.2}


def traffic(chance, requests, errors, seconds, dislike):
    failed = chance.binomial(requests, errors)
    times = seconds * chance.lognormal(0, 0.5, requests - failed)
    slower = (times[:, None] > LATENCY_EDGES).sum(0).tolist()
    down = chance.binomial(thumbs := chance.binomial(requests, 0.1), dislike)
    counted = Traffic(requests=requests, errors=failed, timed=len(times), slower=slower, seconds=times.sum())
    return counted, np.array([thumbs - down, down])


def trial(seed, candidate, incumbent=USUAL, between_looks=400):
    """How it ended, in what words, and how many requests the candidate had."""
    chance = np.random.default_rng(seed)
    canary = Canary(submission_id="new_v1", trial=1, steps=[5, 25, 50], step_seconds=0, step_requests=200)
    steps, thumbs = {}, np.zeros((2, 2), int)
    while True:
        share = chance.binomial(between_looks, canary.percent / 100)
        sides = traffic(chance, between_looks - share, **incumbent), traffic(chance, share, **candidate)
        before = steps.get(canary.step, (Traffic(), Traffic()))
        steps[canary.step] = before[0] + sides[0][0], before[1] + sides[1][0]
        thumbs += [side[1] for side in sides]
        evidence = Evidence(steps, thumbs.tolist())
        verdict, words = judge(canary, evidence, 0)
        if verdict == "worse" or (verdict == "passed" and canary.step == 2):
            return verdict, words, evidence.totals(1).requests
        canary = canary.model_copy(update={"step": canary.step + (verdict == "passed")})


@pytest.mark.parametrize("errors", [0, 0.02])
def test_an_equal_model_is_rolled_back_at_most_once_in_a_hundred(errors):
    alike = USUAL | {"errors": errors}
    assert sum(trial(seed, alike, alike)[0] == "worse" for seed in range(400)) <= 4


def test_a_model_with_five_percent_errors_goes_within_500_of_its_requests():
    endings = [trial(seed, USUAL | {"errors": 0.05}) for seed in range(400)]
    assert {verdict for verdict, *_ in endings} == {"worse"}
    assert max(requests for *_, requests in endings) <= 500


@pytest.mark.parametrize(("change", "found"), [({"seconds": 2.5}, "latency"), ({"dislike": 0.8}, "thumbs")])
def test_a_slow_or_disliked_model_goes_too(change, found):
    assert all(f"is worse in {found}" in trial(seed, USUAL | change)[1] for seed in range(20))


def test_a_model_that_is_only_a_little_slower_stays():
    assert {trial(seed, USUAL | {"seconds": 1.25})[0] for seed in range(20)} == {"passed"}
