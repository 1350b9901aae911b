"""Fits Bradley-Terry strengths to battles by Newton's method, and gives them on the Elo scale.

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
_PRIOR_PRECISION = (_ELO / 400) ** 2
"""The precision of the prior, whose standard deviation is 400 points."""
_MAX_EXACT_ERRORS = 1500
"""How many models of a group get their errors from the inverse of the Hessian. The others use its diagonal."""
_ESTABLISHED = 125
"""The Fisher information of 500 even battles. Past this, a model gains no more weight in its group's mean."""


@dataclass(frozen=True)
class Fit:
    """The rating, standard error and connected group of each model, by its index."""

    ratings: Floats
    errors: Floats
    groups: Ints


@dataclass(frozen=True)
class _Pairs:
    """The pairs that have met among `count` models, as the indexes of their winners and losers."""

    count: int
    winners: Ints
    losers: Ints

    def sum_by_model(self, values: Floats, sign: int) -> Floats:
        """Sum a value of each pair into its models: as it is for the winner, and times `sign` for the loser."""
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
    """Rate the models, given how often each of `winners` beat the model at the same position in `losers`.

    Models that battles connect form a group. Its weighted mean rating is 1000, unless the anchor is in it.
    The main group is the anchor's, or else the one with most models in service, and then with most battles.
    """
    pairs = _Pairs(len(serving), winners, losers)
    strengths, weights = _maximise(pairs, wins)
    labels = _connected(pairs)
    information = pairs.sum_by_model(weights, 1) + _PRIOR_PRECISION
    battles = np.bincount(labels, pairs.sum_by_model(wins, 1))
    anchored = np.arange(len(battles)) == (labels[anchor[0]] if anchor else -1)
    order = np.lexsort((-battles, -np.bincount(labels, serving), ~anchored, battles == 0))
    ratings = np.full(pairs.count, MEAN_RATING)
    variances = 1 / information
    for label in np.flatnonzero(battles):
        members = np.flatnonzero(labels == label)
        reference = anchor[0] if anchor and anchored[label] else None
        exact = members[np.lexsort((-members, ~serving[members], members != reference))][:_MAX_EXACT_ERRORS]
        covariance = np.asarray(np.linalg.inv(_hessian(pairs, weights, information, exact)), np.float64)
        # A rating is a difference, from the anchor or from the mean, and so is its error.
        if reference is None:
            shares = _mean_weights(information[exact] - _PRIOR_PRECISION, None if blends is None else blends[exact])
        else:
            shares = (exact == reference).astype(float)
        level = anchor[1] if anchor and reference is not None else MEAN_RATING
        ratings[members] = level + _ELO * (strengths[members] - strengths[exact] @ shares)
        variances[exact] = _variances_from_mean(covariance, shares)
        if reference is None and np.count_nonzero(shares) == 1:
            # A model that has met only blends is the mean by itself. Its error is how little is known of it among them.
            among_blends = _variances_from_mean(covariance, _mean_weights(information[exact] - _PRIOR_PRECISION, None))
            variances[exact[shares > 0]] = among_blends[shares > 0]
    return Fit(ratings, _ELO * np.sqrt(variances.clip(0)), np.argsort(order)[labels])


def strengths_of(winners: Ints, losers: Ints, wins: Floats, count: int) -> Floats:
    """Return only the strengths of `count` models, as log-odds. That costs far less than `fit`."""
    return _maximise(_Pairs(count, winners, losers), wins)[0]


def _variances_from_mean(covariance: Floats, shares: Floats) -> Floats:
    """Return the variance of each strength's difference from the mean in which the models have those shares."""
    shared = covariance @ shares
    return np.asarray(covariance.diagonal() - 2 * shared + shared @ shares, np.float64)


def _mean_weights(information: Floats, blends: NDArray[np.bool_] | None) -> Floats:
    """Return the weight of each model in its group's mean rating.

    A model with few battles weighs little, or its error would spread to every rating. A blend weighs nothing, because
    anyone can make a weak one at no cost.
    """
    weights = np.minimum(information, min(_ESTABLISHED, np.sort(information)[-2] / 2)).clip(1e-12)
    if blends is not None and not blends.all():
        weights[blends] = 0
    return np.asarray(weights / weights.sum(), np.float64)


def _maximise(pairs: _Pairs, wins: Floats) -> tuple[Floats, Floats]:
    """Return the most probable strengths, and each pair's contribution to the Hessian at that point."""
    strengths = np.zeros(pairs.count)
    for _ in range(100):
        upsets = 1 / (1 + np.exp(pairs.gaps(strengths).clip(-50, 50)))
        weights = wins * upsets * (1 - upsets)
        step = _solve(pairs, weights, pairs.sum_by_model(wins * upsets, -1) - _PRIOR_PRECISION * strengths)
        strengths += step / max(1, np.abs(pairs.gaps(step)).max(initial=0) / 4)  # A long step may overshoot.
        if np.abs(step).max(initial=0) < 1e-4:
            break
    return strengths, weights


def _solve(pairs: _Pairs, weights: Floats, gradient: Floats) -> Floats:
    """Return the Newton step for a gradient, by preconditioned conjugate gradients."""
    diagonal = pairs.sum_by_model(weights, 1) + _PRIOR_PRECISION
    step = np.zeros(pairs.count)
    residual = gradient
    direction = residual / diagonal
    size = first = float(residual @ direction)
    for _ in range(1000):
        if size <= 1e-6 * first:
            break
        curved = pairs.sum_by_model(weights * pairs.gaps(direction), -1) + _PRIOR_PRECISION * direction
        reach = size / float(direction @ curved)
        step = step + reach * direction
        residual = residual - reach * curved
        size, before = float(residual @ (residual / diagonal)), size
        direction = residual / diagonal + size / before * direction
    return step


def _connected(pairs: _Pairs) -> Ints:
    """Label each model with the lowest index that battles connect it to."""
    labels = np.arange(pairs.count)
    while (apart := labels[pairs.winners] != labels[pairs.losers]).any():
        first = labels[pairs.winners[apart]]
        second = labels[pairs.losers[apart]]
        np.minimum.at(labels, np.maximum(first, second), np.minimum(first, second))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def _hessian(pairs: _Pairs, weights: Floats, information: Floats, models: Ints) -> Floats:
    """Return the dense Hessian of the negative log posterior, for those models only."""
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
