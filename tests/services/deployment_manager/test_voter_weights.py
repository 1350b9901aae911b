"""Seeded simulations of voters who try to decide a rating, and the ledger's handling of their votes."""

import io
import json
import random
from itertools import count

import numpy as np
import pytest

from seatrial_common.contract.feedback import Battle, Voter
from seatrial_deployment_manager.ratings.ledger import Ledger

TRUTH = {"leader": 1120, "second": 1060, "third": 960, "last": 860}
EVE = Voter(key="eve")
IDS = count()

PLOTS = {
    "ties her rivals": [("leader", "last", "tie"), ("leader", "third", "tie")],
    "sinks the leader": [(other, "leader", "win") for other in ("second", "third", "last")],
    "lifts the last": [("last", other, "win") for other in ("leader", "second", "third")],
    "votes on one pair": [("second", "leader", "win")],
    "turns the order round": [("last", "third", "win"), ("third", "second", "win"), ("second", "leader", "win")],
    "feigns a close contest": [("second", "leader", "win"), ("leader", "second", "win"), ("second", "leader", "tie")],
}


def vote(voter, winner, loser, outcome="win"):
    return Battle(battle_id=next(IDS), winner=winner, loser=loser, outcome=outcome, cast_by=voter)


def honest_votes(seed, each, taste=0, named=True):
    """Nineteen voters, each of whom sees every model `taste` points or so away from the truth."""
    chance = random.Random(seed)
    for number in range(19):
        seen = {name: chance.gauss(rating, taste) for name, rating in TRUTH.items()}
        for _ in range(each):
            a, b = chance.sample(list(TRUTH), 2)
            sides = (a, b) if chance.random() < 1 / (1 + 10 ** ((seen[b] - seen[a]) / 400)) else (b, a)
            yield vote(Voter(key=f"voter-{number}") if named else None, *sides)


def ledger_of(battles):
    (ledger := Ledger()).add([(0, each) for each in battles])
    return ledger


def rate(ledger, anchor=None, voided=()):
    return ledger.rate(TRUTH, anchor, 1000, voided)[0]


def figures(ratings):
    return {name: each.model_dump(exclude={"time"}) for name, each in ratings.items()}


@pytest.mark.parametrize(("each", "taste", "anchor"), [(3, 0, None), (20, 0, None), (20, 0, "third"), (150, 80, None)])
def test_one_voter_among_twenty_moves_no_rating_by_its_standard_error_however_often_she_votes(each, taste, anchor):
    for seed, plot in enumerate(PLOTS.values()):
        ledger = ledger_of(honest_votes(seed, each, taste))
        before = rate(ledger, anchor)
        for times in (2, 20, 1000):
            ledger.add([(0, vote(EVE, *choice)) for choice in plot * times])
            for name, after in rate(ledger, anchor).items():
                error = min(after.standard_error, before[name].standard_error)
                assert abs(after.rating - before[name].rating) <= error, (plot, times, name)


def test_sixty_ties_choose_the_winner_only_if_they_name_no_voter():
    def winner(voter, times=30):
        ties = [vote(voter, *choice) for choice in PLOTS["ties her rivals"] * times]
        ratings = rate(ledger_of([*honest_votes(0, 10), *ties]))
        return max(ratings, key=lambda name: ratings[name].rating)

    assert (winner(None, 0), winner(None), winner(EVE)) == ("leader", "second", "leader")


def test_voters_who_agree_lose_almost_no_weight():
    named, unnamed = (rate(ledger_of(honest_votes(0, 50, named=it))) for it in (True, False))
    for name, rating in named.items():
        assert rating.standard_error == pytest.approx(unnamed[name].standard_error, rel=0.05)
        assert rating.rating == pytest.approx(unnamed[name].rating, abs=5)


def test_each_vote_of_a_lone_voter_moves_the_ratings_and_they_never_become_certain():
    ledger, seen = Ledger(), [1000]
    for _ in range(30):
        ledger.add([(0, vote(EVE, "leader", "last"))])
        seen.append(rate(ledger)["leader"].rating)
    assert seen == sorted(set(seen))
    ledger.add([(0, vote(EVE, "leader", "last", "tie")) for _ in range(1000)])
    assert rate(ledger)["leader"].standard_error > 50


def test_a_voiding_is_as_if_she_had_never_voted_also_after_a_snapshot():
    one, two = (Voter(key="app", user_digest=digit * 32) for digit in "12")
    honest = list(honest_votes(0, 5))
    ones, twos = [vote(one, "last", "leader", "both_bad") for _ in range(9)], [vote(two, "last", "second")]
    ledger = Ledger.parse(ledger_of([*honest, *ones, *twos]).dump())
    for voided, left in (([one], twos), ([Voter(key="app")], []), ([], ones + twos)):
        assert figures(rate(ledger, voided=voided)) == figures(rate(ledger_of(honest + left)))
    turnout = ledger.rate(TRUTH, None, 1000, [one])[1]
    assert (turnout.voters[0].user_digest, turnout.voters[0].votes, turnout.voters[0].weight) == (one.user_digest, 9, 0)
    assert turnout.votes_by_key["app"] == 10


def test_a_snapshot_without_voters_gives_the_ratings_that_its_release_gave():
    arrivals = {"count": 42, "sorted_at": 0, "recent": [["a", "b"]], "more_to_come": False}
    records = json.dumps([42, ["a", "b"], {"a": {"ties": 2}, "b": {"ties": 2}}, arrivals, []]).encode()
    empty = dict.fromkeys(("seen", "thumb_ids", "thumb_seqs"), np.empty(0, np.int64))
    arrays = {"pairs": np.array([1, 1 << 32]), "wins": np.array([31.0, 11.0]), **empty}
    np.savez(file := io.BytesIO(), models=np.frombuffer(records, np.uint8), **arrays)
    a = rate(Ledger.parse(file.getvalue()))["a"]
    assert (a.rating, a.standard_error, a.battles, a.wins, a.ties) == (1089, 30.22, 42, 30, 2)


def test_a_model_that_has_met_only_a_blend_is_not_certain():
    rating = rate(ledger_of([vote(None, "leader", "blend_a_2026-01-01")]))["leader"]
    assert (rating.rating, rating.standard_error > 100) == (1000, True)
