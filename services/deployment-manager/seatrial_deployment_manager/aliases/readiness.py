"""Whether a submission may get an alias's traffic."""

from seatrial_common.contract.events import Health, StageName, StatusChanged
from seatrial_common.contract.results import ScoreResult
from seatrial_common.contract.status import Status
from seatrial_common.contract.suites import EVALUATE, EvaluateResult
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.aliases import with_members
from seatrial_common.queries.flow import current_flow
from seatrial_common.queries.health import health_of
from seatrial_common.queries.report import RunReport, read_report
from seatrial_deployment_manager.settings import ManagerSettings


async def require_in_service(bus: Bus, submission_id: str) -> None:
    status = await bus.get(StatusChanged, submission_id=submission_id)
    if status is None:
        raise SubmissionError(
            "unknown_submission", f"No submission is named {submission_id}.", "See `seatrial status`."
        )
    if status.status is Status.PENDING:
        raise SubmissionError("gate_not_passed", f"{submission_id} has not passed its gates yet.", "Wait for it.")
    if status.status is not Status.DEPLOYED:
        raise SubmissionError(
            "wrong_status", f"{submission_id} is {status.status}.", "Redeploy it, or promote another."
        )
    if (health := await health_of(bus, status)) and health.health is Health.UNHEALTHY:
        why = health.reason.message if health.reason else ""
        raise SubmissionError("unhealthy", f"{submission_id} is unhealthy. {why}", "Wait for it, or promote another.")


async def require_gates(bus: Bus, submission_id: str, settings: ManagerSettings) -> None:
    """Those of today, which may be more than its run had. A blend answers for its deployed members."""
    flow = await current_flow(bus)
    for named in await with_members(bus, [submission_id]):
        report = await read_report(bus, named)
        if report is None or report.status.kind == "blend" or report.status.status is not Status.DEPLOYED:
            continue
        newer = [each for each in flow.gates - report.flow.gates if not flow.has_passed(report.outcomes.get(each))]
        if stage := next(iter([*sorted(newer), *_unmet_bounds(report, settings)]), None):
            is_repeatable = stage not in flow.by_name or flow.by_name[stage].repeatable
            remedy = f"Wait for it, or run `seatrial rerun {named} {stage}`." if is_repeatable else "Redeploy it."
            raise SubmissionError("gate_not_passed", f"{named} has not passed {stage}.", remedy)


def _unmet_bounds(report: RunReport, settings: ManagerSettings) -> list[str]:
    results = {name: outcome.result for name, outcome in report.outcomes.items()}
    suites = EvaluateResult.model_validate(results.get(EVALUATE) or {}).suites
    scored = results.get(StageName.SCORE)
    is_met: dict[str, bool] = {
        EVALUATE: all(
            (found := suites.get(name)) and found.score >= (policy.floor or 0) and not found.refused
            for name, policy in settings.suites.items()
            if policy.is_gate and policy.is_required
        ),
        StageName.SCORE: ScoreResult.model_validate(scored).meets(settings.score_floor, settings.allow_unmeasured)
        if scored
        else not (settings.score_floor or settings.require_score or report.status.required_score is not None),
    }
    return [stage for stage, met in is_met.items() if not met]
