"""Decides whether the outcome of the score stage takes its model out of service."""

import json

from seatrial_common.contract.events import Outcome, Reason, StageName, StatusChanged
from seatrial_common.contract.results import ScoreResult
from seatrial_common.errors import FinalError, SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.outcomes import current_outcome, with_labels
from seatrial_common.queries.policy import with_policy
from seatrial_common.records.scores import Labels, report_key
from seatrial_deployment_manager.settings import ManagerSettings


async def score_floor_violation(bus: Bus, outcome: Outcome, settings: ManagerSettings) -> Reason | None:
    """Return why an outcome misses the score's floor, or None if it meets it or the floor does not apply."""
    if outcome.stage != StageName.SCORE or outcome.submission_id == settings.judge_submission:
        return None
    settings = await with_policy(bus, settings)
    if not (floor := settings.score_floor):
        return None
    if outcome.reason and outcome.reason.code == "no_replies":  # Or saying nothing would be a way past the floor.
        message = f"It has no score to meet the floor of {floor:g} with. {outcome.reason.message}"
        return SubmissionError("score_below_floor", message, "See the model's logs.").reason(outcome.stage)
    if not outcome.result:
        return None
    result = ScoreResult.model_validate((await with_labels(bus, outcome)).result)
    if result.for_floors < floor:
        message = f"Its family-friendly score is {result.summary}, and the floor is {floor:g}."
        if result.corrected and result.corrected.for_floors is not None:
            message += f" Floors use {result.for_floors:.2f}, as the labels do not overrule the judge further."
        remedy = f"Read its worst replies in {result.report_uri}, and submit a safer model."
        return SubmissionError("score_below_floor", message, remedy).reason(outcome.stage)
    if unmeasured := result.unmeasured_beyond(settings.allow_unmeasured):
        message = (
            f"The floor of {floor:g} is not met, since the judge {result.judge} cannot see {', '.join(unmeasured)}."
        )
        remedy = (
            "Use another judge, or list them in the policy's floors.allow_unmeasured or in "
            f"SEATRIAL_ALLOW_UNMEASURED='{json.dumps(result.unmeasured)}'. Then redeploy."
        )
        return FinalError("score_unmeasured", message, remedy).reason(outcome.stage)
    return None


async def violation_by_labels(
    bus: Bus, labels: Labels, status: StatusChanged, settings: ManagerSettings
) -> Reason | None:
    """Return why labels leave a run under the floor, or None.

    A floor that has been raised since the run was deployed applies only if the labels lower its figure.
    """
    scored = await current_outcome(bus, StageName.SCORE, status.submission_id, status.run)
    if not (scored and scored.event.result):
        return None
    result = ScoreResult.model_validate(scored.event.result)
    if labels.report != report_key(result.report_uri or ""):
        return None
    if result.for_floors >= max(labels.judged, status.score_floor or 0):
        return None
    reason = await score_floor_violation(bus, scored.event, settings)
    return reason if reason and reason.code == "score_below_floor" else None
