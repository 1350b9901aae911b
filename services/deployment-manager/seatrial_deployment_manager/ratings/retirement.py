"""Which deployed models should leave, and why. Nothing here does I/O."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime

from seatrial_common.contract.events import Reason, StatusChanged
from seatrial_common.contract.feedback import MEAN_RATING, Rating
from seatrial_deployment_manager.settings import RetirementSettings

_RISKS = {50: 0.009, 400: 0.001}
"""The 1% of wrong retirements, shared out among gaps in points. The wide one catches a model that never wins."""
_REMEDY = "Submit a better model, or pin this one and redeploy it."


def margin(error: float) -> float:
    """By how much a rating must fall short, so that chance does it to under 1% of models however often it is looked at.

    It is the nearer of two of Robbins's normal-mixture boundaries. A fixed 2.3 errors would be crossed by many.
    """
    if error <= 0:
        return 0
    ratios = {(gap / error) ** 2: risk for gap, risk in _RISKS.items()}
    return error * math.sqrt(min((1 + 1 / it) * (math.log1p(it) - 2 * math.log(risk)) for it, risk in ratios.items()))


def retirements(
    deployed: Sequence[StatusChanged],
    ratings: Mapping[str, Rating],
    rules: RetirementSettings,
    now: datetime,
    pinned: Collection[str] = (),
    battles_before: Mapping[str, int] | None = None,
) -> Iterator[tuple[StatusChanged, Reason]]:
    """Worst first. `battles_before` has any battles that do not count toward the least number."""
    models = [each for each in deployed if each.kind == "model"]
    rated = {
        each.submission_id: rating
        for each in models
        if (rating := ratings.get(each.submission_id)) and rating.rating is not None and rating.group == 0
    }

    def place(model: StatusChanged) -> tuple[float, datetime]:
        rating = rated.get(model.submission_id)
        return (rating.rating or 0) if rating else rules.anchor_rating if rules.anchor else MEAN_RATING, model.time

    newest = max(models, key=lambda each: each.time, default=None)
    left = len(models)
    spared = []
    for model in sorted((each for each in models if each.submission_id not in pinned), key=place):
        rating = rated.get(model.submission_id)
        before = (battles_before or {}).get(model.submission_id, 0)
        tried = rating and rating.battles >= before + rules.retire_min_battles
        reason = (_outrated(rating, rated.values(), rules) if rating and tried else None) or _too_old(model, rules, now)
        if reason and left > 1:
            left -= 1
            yield model, reason
        elif model is not newest:  # It has had no chance yet.
            spared.append(model)
    for model in spared[: max(0, left - (rules.max_deployed or left))]:
        rating = rated.get(model.submission_id)
        standing = _figures(rating) if rating else "It has no rating."
        message = (
            f"{left} models are deployed, the limit is {rules.max_deployed}, and this one stands lowest. {standing}"
        )
        yield model, Reason(code="max_deployed", message=message, remedy=_REMEDY)


def _outrated(own: Rating, everyone: Collection[Rating], rules: RetirementSettings) -> Reason | None:
    rating = own.rating or 0
    error = own.standard_error or 0
    if rules.rating_floor and rating + margin(error) < rules.rating_floor:
        message = f"{_figures(own)} That is confidently below the floor of {rules.rating_floor:g}."
        return Reason(code="rating_below_floor", message=message, remedy=_REMEDY, fault="submission")
    if rules.keep_best:
        # Two errors may be correlated either way, and their sum bounds the error of the difference.
        above = (each for each in everyone if (each.rating or 0) > rating)
        better = sum((each.rating or 0) - rating > margin(error + (each.standard_error or 0)) for each in above)
        if better >= rules.keep_best:
            message = f"{_figures(own)} {better} models are confidently better, and the best {rules.keep_best} stay."
            return Reason(code="outside_best", message=message, remedy=_REMEDY, fault="submission")
    return None


def _too_old(model: StatusChanged, rules: RetirementSettings, now: datetime) -> Reason | None:
    age = (now - model.time).total_seconds()
    if rules.max_age and age > rules.max_age:
        message = f"It has been deployed for {age:.0f} s, and the limit is {rules.max_age:.0f} s."
        return Reason(code="max_age", message=message, remedy=_REMEDY)
    return None


def _figures(rating: Rating) -> str:
    record = f"{rating.battles} battles, {rating.wins} won"
    return f"Its rating is {rating.rating:.0f} ± {rating.standard_error:.0f} after {record}."
