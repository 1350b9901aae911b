"""Decides which deployed models to retire, and why. Nothing here does I/O."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime

from seatrial_common.contract.events import Reason, StatusChanged
from seatrial_common.contract.feedback import MEAN_RATING, Rating
from seatrial_common.contract.policy import RetirementRules

_RISKS = {50: 0.009, 400: 0.001}
"""The 1% chance of a wrong retirement, split between two gaps in Elo points. The wide one is for a hopeless model."""
_REMEDY = "Submit a better model, or pin this one and redeploy it."


def margin(error: float) -> float:
    """Return how far below a limit a rating with this standard error must be before the model is retired.

    Chance takes under 1% of models that far, however often they are checked. The margin is the nearer of two of
    Robbins's normal-mixture boundaries. A fixed margin of 2.3 standard errors would hold only for a single check.
    """
    if error <= 0:
        return 0
    ratios = {(gap / error) ** 2: risk for gap, risk in _RISKS.items()}
    return error * math.sqrt(min((1 + 1 / it) * (math.log1p(it) - 2 * math.log(risk)) for it, risk in ratios.items()))


def retirements(
    deployed: Sequence[StatusChanged],
    ratings: Mapping[str, Rating],
    rules: RetirementRules,
    now: datetime,
    pinned: Collection[str] = (),
) -> Iterator[tuple[StatusChanged, Reason]]:
    """Yield each model to retire with its reason, worst first."""
    models = [each for each in deployed if each.kind == "model"]
    rated = {
        each.submission_id: rating
        for each in models
        if (rating := ratings.get(each.submission_id)) and rating.rating is not None and rating.group == 0
    }

    def rank(model: StatusChanged) -> tuple[float, datetime]:
        rating = rated.get(model.submission_id)
        return (rating.rating or 0) if rating else rules.anchor_rating if rules.anchor else MEAN_RATING, model.time

    newest = max(models, key=lambda each: each.time, default=None)
    count = len(models)
    remaining = []
    for model in sorted((each for each in models if each.submission_id not in pinned), key=rank):
        rating = rated.get(model.submission_id)
        reason = _too_old(model, rules, now)
        if reason is None and rating and rating.battles >= rules.retire_min_battles:
            reason = _rated_too_low(rating, rated.values(), rules)
        if reason and count > 1:
            count -= 1
            yield model, reason
        elif model is not newest:  # It has had no chance yet.
            remaining.append(model)
    for model in remaining[: max(0, count - (rules.max_deployed or count))]:
        rating = rated.get(model.submission_id)
        summary = _describe(rating) if rating else "It has no rating."
        message = (
            f"{count} models are deployed, the limit is {rules.max_deployed}, and this one stands lowest. {summary}"
        )
        yield model, Reason(code="max_deployed", message=message, remedy=_REMEDY)


def rests_on_ratings(reason: Reason, deployed: Sequence[StatusChanged], ratings: Mapping[str, Rating]) -> bool:
    """Return whether ratings had a part in a retirement. Age has none, nor has making room while nothing is rated."""
    known = (ratings.get(each.submission_id) for each in deployed)
    return reason.code != "max_age" and any(each and each.rating is not None for each in known)


def _rated_too_low(own: Rating, everyone: Collection[Rating], rules: RetirementRules) -> Reason | None:
    rating = own.rating or 0
    error = own.standard_error or 0
    if rules.rating_floor and rating + margin(error) < rules.rating_floor:
        message = f"{_describe(own)} That is confidently below the floor of {rules.rating_floor:g}."
        return Reason(code="rating_below_floor", message=message, remedy=_REMEDY, fault="submission")
    if rules.keep_best:
        # Two errors may be correlated either way, and their sum bounds the error of the difference.
        above = (each for each in everyone if (each.rating or 0) > rating)
        better = sum((each.rating or 0) - rating > margin(error + (each.standard_error or 0)) for each in above)
        if better >= rules.keep_best:
            message = f"{_describe(own)} {better} models are confidently better, and the best {rules.keep_best} stay."
            return Reason(code="outside_best", message=message, remedy=_REMEDY, fault="submission")
    return None


def _too_old(model: StatusChanged, rules: RetirementRules, now: datetime) -> Reason | None:
    age = (now - model.time).total_seconds()
    if rules.max_age and age > rules.max_age:
        message = f"It has been deployed for {age:.0f} s, and the limit is {rules.max_age:.0f} s."
        return Reason(code="max_age", message=message, remedy=_REMEDY)
    return None


def _describe(rating: Rating) -> str:
    record = f"{rating.battles} battles, {rating.wins} won"
    return f"Its rating is {rating.rating:.0f} ± {rating.standard_error:.0f} after {record}."
