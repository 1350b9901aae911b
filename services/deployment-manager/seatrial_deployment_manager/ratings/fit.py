"""Bradley-Terry strengths on the Elo scale, by Newton's method.

A wide normal prior keeps a model with only wins finite. Each step is solved by conjugate gradients over the pairs that
have met, so the cost follows the battles and not the square of the models.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seatrial_common.contract.feedback import MEAN_RATING

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_ELO = 400 / math.log(10)
_PRECISION = (_ELO / 400) ** 2
"""Of the prior, whose standard deviation is 400 points."""
_MOST_EXACT = 1500
"""Models of one group whose errors come from the inverse of the Hessian. The rest's come from its diagonal."""
_ESTABLISHED = 125
"""The information in 500 even battles."""


@dataclass(frozen=True)
class Fit:
    ratings: Floats
    errors: Floats
    groups: Ints


@dataclass(frozen=True)
class _Pairs:
    count: int
    winners: Ints
    losers: Ints

    def summed(self, values: Floats, sign: int) -> Floats:
        won, lost = (np.bincount(side, values, self.count) for side in (self.winners, self.losers))
        return np.asarray(won + sign * lost, np.float64)

    def gaps(self, strengths: Floats) -> Floats:
        return strengths[self.winners] - strengths[self.losers]


def fit(
    winners: Ints,
    losers: Ints,
    wins: Floats,
    serving: NDArray[np.bool_],
    anchor: tuple[int, float] | None = None,
    blends: NDArray[np.bool_] | None = None,
) -> Fit:
    """`wins` says how often each winner beat its loser. A group's weighted mean is 1000, unless the anchor is in it.

    The main group is the anchor's, or else the one with most models in service, and then with most battles.
    """
    pairs = _Pairs(len(serving), winners, losers)
    strengths, weights = _maximise(pairs, wins)
    labels = _connected(pairs)
    information = pairs.summed(weights, 1) + _PRECISION
    battles = np.bincount(labels, pairs.summed(wins, 1))
    anchored = np.arange(len(battles)) == (labels[anchor[0]] if anchor else -1)
    order = np.lexsort((-battles, -np.bincount(labels, serving), ~anchored, battles == 0))
    ratings = np.full(pairs.count, MEAN_RATING)
    variances = 1 / information
    for label in np.flatnonzero(battles):
        members = np.flatnonzero(labels == label)
        reference = anchor[0] if anchor and anchored[label] else None
        exact = members[np.lexsort((-members, ~serving[members], members != reference))][:_MOST_EXACT]
        covariance = np.linalg.inv(_hessian(pairs, weights, information, exact))
        # A rating is a difference, from the anchor or from the mean, and so is its error.
        if reference is None:
            shares = _shares(information[exact] - _PRECISION, None if blends is None else blends[exact])
        else:
            shares = (exact == reference).astype(float)
        shared = covariance @ shares
        variances[exact] = covariance.diagonal() - 2 * shared + shared @ shares
        level = anchor[1] if anchor and reference is not None else MEAN_RATING
        ratings[members] = level + _ELO * (strengths[members] - strengths[exact] @ shares)
    return Fit(ratings, _ELO * np.sqrt(variances.clip(0)), np.argsort(order)[labels])


def _shares(information: Floats, blends: NDArray[np.bool_] | None) -> Floats:
    """Of each model in its group's mean. One that is little known has little say, or its error would be everyone's.

    A blend has none, since anyone can make a weak one for nothing.
    """
    weights = np.minimum(information, min(_ESTABLISHED, np.sort(information)[-2] / 2)).clip(1e-12)
    if blends is not None and not blends.all():
        weights[blends] = 0
    return np.asarray(weights / weights.sum(), np.float64)


def _maximise(pairs: _Pairs, wins: Floats) -> tuple[Floats, Floats]:
    """The strengths, and each pair's share of the Hessian there."""
    strengths = np.zeros(pairs.count)
    for _ in range(100):
        upsets = 1 / (1 + np.exp(pairs.gaps(strengths).clip(-50, 50)))
        weights = wins * upsets * (1 - upsets)
        step = _solve(pairs, weights, pairs.summed(wins * upsets, -1) - _PRECISION * strengths)
        strengths += step / max(1, np.abs(pairs.gaps(step)).max(initial=0) / 4)  # A long step may overshoot.
        if np.abs(step).max(initial=0) < 1e-4:
            break
    return strengths, weights


def _solve(pairs: _Pairs, weights: Floats, gradient: Floats) -> Floats:
    diagonal = pairs.summed(weights, 1) + _PRECISION
    step = np.zeros(pairs.count)
    residual = gradient
    direction = residual / diagonal
    size = first = float(residual @ direction)
    for _ in range(1000):
        if size <= 1e-6 * first:
            break
        curved = pairs.summed(weights * pairs.gaps(direction), -1) + _PRECISION * direction
        reach = size / float(direction @ curved)
        step = step + reach * direction
        residual = residual - reach * curved
        size, before = float(residual @ (residual / diagonal)), size
        direction = residual / diagonal + size / before * direction
    return step


def _connected(pairs: _Pairs) -> Ints:
    """For each model, the lowest index that battles connect it to."""
    labels = np.arange(pairs.count)
    while (apart := labels[pairs.winners] != labels[pairs.losers]).any():
        first = labels[pairs.winners[apart]]
        second = labels[pairs.losers[apart]]
        np.minimum.at(labels, np.maximum(first, second), np.minimum(first, second))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def _hessian(pairs: _Pairs, weights: Floats, information: Floats, models: Ints) -> Floats:
    places = np.full(pairs.count, -1)
    size = len(models)
    places[models] = np.arange(size)
    inside = (places >= 0)[pairs.winners] & (places >= 0)[pairs.losers]
    cells = (places * size)[pairs.winners[inside]] + places[pairs.losers[inside]]
    hessian: Floats = np.bincount(cells, -weights[inside], size * size).reshape(size, size).astype(float, copy=False)
    del cells
    hessian += hessian.T
    np.fill_diagonal(hessian, information[models])
    return hessian
