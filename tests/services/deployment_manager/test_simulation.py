"""Seeded runs of the arena's pairing, the ledger and the retirement rule together, with people who try to game them."""

import random
from collections import Counter
from itertools import count

import pytest

from seatrial_common.contract.base import now
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.feedback import Battle
from seatrial_common.contract.policy import RetirementRules
from seatrial_deployment_manager.ratings.ledger import Ledger
from seatrial_deployment_manager.ratings.retirement import retirements
from seatrial_gateway.pairing import Entrant, eligible, pairing

RULES = RetirementRules()
AT_THE_FLOOR = {"m": 950, "a": 1025, "b": 1025}
UNDER_IT = {"m": 900, "a": 1050, "b": 1050}


class World:
    def __init__(self, truth, seed):
        self.truth, self.chance, self.ids = truth, random.Random(seed), count()
        self.ledger, self.ratings = Ledger(), {}

    def battle(self, first, second, ties=0.0):
        """A tie takes as much from either side, so the expected score stays what the ratings say."""
        expected = 1 / (1 + 10 ** ((self.truth[second] - self.truth[first]) / 400))
        roll = self.chance.random()
        outcome = self.chance.choice(["tie", "both_bad"]) if abs(roll - expected) < ties / 2 else "win"
        winner, loser = (first, second) if roll < expected else (second, first)
        return Battle(battle_id=next(self.ids), winner=winner, loser=loser, outcome=outcome)

    def round(self, ties=0.0):
        """Twenty battles of each model."""
        return [self.battle(*self.chance.sample(["m", "a", "b"], 2), ties) for _ in range(30)]

    def look(self, battles):
        """Whether a rule holds for `m`, once those are stored."""
        self.ledger.add([(0, each) for each in battles])
        self.ratings, _ = self.ledger.rate(self.truth, None, 1000)
        facts = {"kind": "model", "run": 1, "time": now()}
        models = [StatusChanged.model_construct(submission_id=name, **facts) for name in "mab"]
        return any(model.submission_id == "m" for model, _ in retirements(models, self.ratings, RULES, now()))

    def battles_until_retired(self, most, rounds=1, ties=0.0):
        for _ in range(most // 20 // rounds):
            if self.look([battle for _ in range(rounds) for battle in self.round(ties)]):
                return self.ratings["m"].battles
        return float("inf")


def with_a_stranger(world):
    world.look([Battle(battle_id="one", winner="stranger", loser="a")])


def with_weak_blends(world):
    blends = [f"blend_weak-{number}_2026-01-01" for number in range(5)]
    world.truth |= dict.fromkeys(blends, 600)
    world.look([world.battle(blend, world.chance.choice("ab")) for _ in range(150) for blend in blends])


def after_a_retirement(world):
    world.look([Battle(battle_id=f"old{number}", winner="ab"[number % 2], loser="m") for number in range(40)])
    world.ledger.start_afresh("m", "redeployed")


PLOTS = [(None, 0), (None, 0.3), (with_a_stranger, 0), (with_weak_blends, 0), (after_a_retirement, 0)]


@pytest.mark.parametrize(("plot", "ties"), PLOTS)
@pytest.mark.system
def test_the_bounds_hold(plot, ties):
    def lasts(truth, seed, most, rounds):
        world = World(dict(truth), seed)
        if plot:
            plot(world)
        return world.battles_until_retired(most, rounds, ties)

    assert sum(lasts(AT_THE_FLOOR, seed, 1500, 5) < 1e9 for seed in range(100)) <= 1
    assert sorted(lasts(UNDER_IT, seed, 1000, 2) for seed in range(21))[10] <= 1000


def test_a_model_with_one_battle_widens_no_other_interval():
    world = World(dict(AT_THE_FLOOR), 0)
    world.look([battle for _ in range(50) for battle in world.round()])
    before = world.ratings["m"]
    with_a_stranger(world)
    after = world.ratings["m"]
    assert (after.rating, after.standard_error) == pytest.approx((before.rating, before.standard_error), abs=0.3)


def test_ties_are_counted_and_survive_a_snapshot():
    (ledger := Ledger()).add(
        [(0, Battle(battle_id=it, winner="a", loser="b", outcome=it)) for it in ("win", "tie", "both_bad")]
    )
    a, b = Ledger.parse(ledger.dump()).rate([], None, 1000)[0].values()
    assert [(it.battles, it.wins, it.ties, it.both_bad) for it in (a, b)] == [(3, 1, 2, 1), (3, 0, 2, 1)]


def test_a_flood_of_blends_is_drawn_like_one_and_its_owner_meets_none_of_it():
    models = [Entrant(name, frozenset([name]), frozenset([name])) for name in ("ann", "bo", "cy")]
    flood = [Entrant(f"blend_{n}_2026-01-01", frozenset(["ann"]), frozenset(["ann", "dee"])) for n in range(100)]
    chance = random.Random(0)
    drawn = Counter(pairing(models + flood, {}, chance)[0][:5] for _ in range(400))
    assert drawn["blend"] == pytest.approx(100, abs=25)
    assert [it.name for it in eligible(models + flood, "ann")] == ["bo", "cy"]
    assert not any(blend.may_meet(other) for blend in flood for other in (models[0], flood[0]))
