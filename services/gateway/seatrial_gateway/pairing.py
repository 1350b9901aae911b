"""Chooses which models meet in the arena. Nothing here does I/O."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from seatrial_common.contract.feedback import MEAN_RATING, Rating

_UNRATED_ERROR = 200


@dataclass(frozen=True)
class Entrant:
    """A model or a blend that can enter a battle."""

    name: str
    models: frozenset[str]
    """Those that may answer for it: itself, or a blend's members."""
    owners: frozenset[str | None]
    """Whoever gains if it wins: its developer, and its members' developers."""

    def may_meet(self, other: "Entrant") -> bool:
        return self.models.isdisjoint(other.models)


def _shares(entrants: Sequence[Entrant]) -> dict[str, float]:
    """Weight each entrant for the draw, so that all the blends of one model together count as one entrant."""
    blends = Counter(model for each in entrants if each.name not in each.models for model in each.models)
    return {it.name: 1 if it.name in it.models else 1 / max(blends[model] for model in it.models) for it in entrants}


def pairing(entrants: Sequence[Entrant], ratings: Mapping[str, Rating], rng: random.Random) -> list[str]:
    """Order the models for a battle: the first two meet, and the rest are replacements.

    The first is drawn by the variance of its rating. Its opponent is drawn by what a battle would tell, which is most
    when they are evenly matched, or in groups that have never met.
    """
    share = _shares(entrants)
    models = list(share)
    known = {each: ratings.get(each) or Rating(submission_id=each) for each in models}
    variances = {
        model: (_UNRATED_ERROR if (error := rating.standard_error) is None else max(error, 1)) ** 2
        for model, rating in known.items()
    }
    # A new blend is unknown too, but must not push aside the models that it is made of.
    most = max((variances[each.name] for each in entrants if each.name in each.models), default=_UNRATED_ERROR**2)

    def uncertainty(model: str) -> float:
        return min(variances[model], most)

    def information(model: str) -> float:
        if known[model].group != known[first].group:
            return share[model] * _UNRATED_ERROR**2
        gap = (known[model].rating or MEAN_RATING) - (known[first].rating or MEAN_RATING)
        return share[model] * (uncertainty(first) + uncertainty(model)) / (2 + 10 ** (gap / 400) + 10 ** (-gap / 400))

    (first,) = rng.choices(models, [share[model] * uncertainty(model) for model in models])
    return [first, *sorted((each for each in models if each != first), key=lambda it: rng.expovariate(information(it)))]


def eligible(entrants: Sequence[Entrant], voter: str | None) -> Sequence[Entrant]:
    """Leave out the voter's own models, unless the others can make no battle."""
    others = [each for each in entrants if voter is None or voter not in each.owners]
    return others if any(a.may_meet(b) for a, b in combinations(others, 2)) else entrants
