"""Weighs the votes of named voters, so that no one voter can decide a rating. Nothing here does I/O.

Two bounds apply to each voter, for each model:

- The voter's votes weigh at most a quarter of everyone else's, so that they cannot make a rating look certain.
- The voter's pull is the wins that they give the model, less those that its rating predicts. It is at most 0.4 of the
  square root of the others' Fisher information, which moves the rating by about 0.4 of its standard error. These are
  Huber's weights, found by reweighting, so a voter who agrees with the rest loses nothing.
"""

from dataclasses import dataclass

import numpy as np

from seatrial_deployment_manager.ratings.fit import Floats, Ints, strengths_of

_FULL_SHARE = 1 / 8
"""A voter's votes on a model count in full up to this share of the others'. The rest add at most as much again."""
_MIN_FULL_VOTES = 5
"""This many of a voter's votes count in full, even if nobody else has voted."""
_MAX_PULL = 0.4
_MIN_PULL = 1
"""The most that a single vote can pull. So a voter who has voted once always counts in full."""
_MAX_ROUNDS = 50


@dataclass(frozen=True)
class Wins:
    """How often each of `winners` beat the model at the same position in `losers`. A tie is half a win each way."""

    winners: Ints
    losers: Ints
    counts: Floats

    def by_model(self, values: Floats, models: int) -> Floats:
        """Sum a value of each row into both of its models."""
        return np.asarray(np.bincount(self.winners, values, models) + np.bincount(self.losers, values, models), float)


def weigh(unnamed: Wins, named: Wins, voters: Ints, models: int) -> tuple[Wins, Floats]:
    """Return the weighted wins of every pair, and the weight of each row of `named`, whose voters are `voters`."""
    if not len(voters):
        return unnamed, named.counts
    codes = np.concatenate([each.winners << 32 | each.losers for each in (unnamed, named)])
    pairs, pair_of = np.unique(codes, return_inverse=True)
    # A cell is one voter's votes on one model. Each row is in two cells: its winner's and its loser's.
    sides = np.concatenate([voters << 32 | named.winners, voters << 32 | named.losers])
    cells, cell_of = np.unique(sides, return_inverse=True)
    cell_voters, cell_models = cells >> 32, cells & (2**32 - 1)

    def pooled(weights: Floats) -> Wins:
        counts = np.bincount(pair_of, np.concatenate([unnamed.counts, weights]))
        return Wins(pairs >> 32, pairs & (2**32 - 1), np.asarray(counts, float))

    def by_cell(values: Floats, sign: int = 1) -> Floats:
        return np.asarray(np.bincount(cell_of, np.concatenate([values, sign * values])), float)

    def least_by_row(values: Floats) -> Floats:
        return np.asarray(values[cell_of].reshape(2, -1).min(axis=0), float)

    votes = by_cell(named.counts)
    wins = pooled(named.counts)
    full = np.maximum(_MIN_FULL_VOTES, _FULL_SHARE * (wins.by_model(wins.counts, models)[cell_models] - votes))
    shares = np.minimum(1, full / votes)
    bounded = named.counts * least_by_row(shares * (2 - shares))

    weights = bounded
    for _ in range(_MAX_ROUNDS):
        wins = pooled(weights)
        strengths = strengths_of(wins.winners, wins.losers, wins.counts, models)
        upsets = 1 / (1 + np.exp((strengths[wins.winners] - strengths[wins.losers]).clip(-50, 50)))
        information = wins.by_model(wins.counts * upsets * (1 - upsets), models)
        upsets = upsets[pair_of[len(unnamed.counts) :]]
        of_others = (information[cell_models] - by_cell(weights * upsets * (1 - upsets))).clip(0)
        allowed = np.maximum(_MIN_PULL, _MAX_PULL * np.sqrt(of_others))
        scaled = bounded * least_by_row(allowed / np.maximum(allowed, np.abs(by_cell(bounded * upsets, -1))))
        # Pulls that cancelled may no longer do so. Any excess is then taken from all the voter's votes alike.
        excess = np.ones(voters.max() + 1)
        np.maximum.at(excess, cell_voters, np.abs(by_cell(scaled * upsets, -1)) / allowed)
        weights, before = scaled / excess[voters], weights
        if np.allclose(weights, before, rtol=2e-3, atol=0):
            break
    return pooled(weights), weights
