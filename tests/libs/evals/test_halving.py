import random

import pytest

from seatrial_evals.halving import FEWEST_CASES, search


async def simulate(seed, skills, baseline, cases):
    """A candidate passes a case by chance, and some cases are harder than others for all of them."""
    chance = random.Random(seed)
    difficulty = [chance.uniform(-0.25, 0.25) for _ in range(cases)]
    asked = []

    async def trial(candidate, numbers):
        asked.extend((candidate, number) for number in numbers)
        skill = baseline if candidate == "baseline" else skills[candidate]
        return [chance.random() < skill - difficulty[number] for number in numbers]

    return await search("baseline", range(len(skills)), cases, trial, seed), asked


@pytest.mark.parametrize("cases", [FEWEST_CASES, 11, 13, 25, 100, 1001])
async def test_32_candidates_take_at_most_a_third_of_the_grid_and_the_winner_is_confirmed_on_unseen_cases(cases):
    found, asked = await simulate(0, [0.5] * 32, 0.5, cases)
    assert found.requests == len(asked) == len(set(asked)) <= 32 * cases / 3
    held_out = {number for candidate, number in asked if candidate == "baseline"}
    assert len(held_out) == len(found.winner_marks) >= cases / 2
    assert {candidate for candidate, number in asked if number in held_out} == {"baseline", found.winner}


async def test_equal_candidates_show_a_gain_at_most_5_times_in_100():
    gains = [(await simulate(seed, [0.6] * 32, 0.6, 100))[0].is_a_gain for seed in range(1000)]
    assert sum(gains) <= 50


async def test_a_candidate_that_is_clearly_better_is_found_and_confirmed():
    searches = [(await simulate(seed, [0.5] * 31 + [0.75], 0.5, 200))[0] for seed in range(100)]
    assert sum(found.winner == 31 and found.is_a_gain for found in searches) >= 90


async def test_a_single_challenger_goes_straight_to_the_held_out_cases():
    found, asked = await simulate(0, [2], -1, 20)
    assert (found.is_a_gain, len(asked)) == (True, 20)
