"""Formats a run's report, for the terminal and as JSON."""

from rich.console import Group, RenderableType
from rich.text import Text

from seatrial import RunReport
from seatrial_cli.output import one_line, plain
from seatrial_cli.results import MARKS, details, summary
from seatrial_common.contract.events import Outcome
from seatrial_common.contract.results import (
    RESULTS,
)
from seatrial_common.queries.health import health_fields


def as_json(run: RunReport) -> dict[str, object]:
    """Return the fields of a run's report, for `print_json`."""
    return {
        **run.status.model_dump(mode="json"),
        "endpoint": run.endpoint,
        "visibility": run.visibility,
        "notice": run.notice,
        **health_fields(run.health),
        "stages": run.outcomes,
        "progress": run.progress,
        "failed_reruns": run.failed_reruns,
    }


def stage_line(outcome: Outcome) -> Text:
    words = ". ".join(
        filter(None, [summary(_parsed_result(outcome)), outcome.reason.message if outcome.reason else ""])
    )
    return Text.assemble(MARKS[outcome.outcome], f" {outcome.stage:<12} {outcome.seconds:6.1f} s  {one_line(words)}")


def headline(run: RunReport) -> Text:
    """Format a run's status, with its model, reason, health, endpoint and trace."""
    status = run.status
    reason = run.status.reason
    health = run.health
    facts = {
        "Model": status.model_repo,
        "Reason": reason and f"{reason.message} ({reason.code})",
        "Remedy": reason and reason.remedy,
        "Health": health and ": ".join([health.health, *([health.reason.message] if health.reason else [])]),
        "On notice": run.notice and run.notice.summary,
        "Endpoint": run.endpoint,
        "Access": run.visibility if status.status == "deployed" else None,
        "Labels": ", ".join(f"{key}={value}" for key, value in status.labels.items()),
        "Trace": run.trace_url or status.trace_id,
    }
    title = f"{status.submission_id} is {status.status}" + (f" (run {status.run})" if status.run > 1 else "")
    return Text.assemble((title, "bold"), *(f"\n{name:<9} {plain(fact)}" for name, fact in facts.items() if fact))


def report(run: RunReport, with_stages: bool = True) -> Group:
    """Format a run's whole report: the headline, a line for each stage, and each result's details."""
    parts: list[RenderableType] = [headline(run), *[""] * with_stages]
    for stage in dict.fromkeys([*run.flow.by_name, *run.outcomes, *run.progress] if with_stages else []):
        if stage in run.outcomes:
            parts.append(stage_line(run.outcomes[stage]))
        if (rerun := run.failed_reruns.get(stage)) and rerun.reason:
            words = f"Its last rerun failed, so that result stands. {one_line(rerun.reason.message)}"
            parts.append(Text.assemble(MARKS["failed"], f" {stage:<22} {words}"))
        if step := run.progress.get(stage):
            count = f" ({step.done}/{step.total})" if step.total and not step.tensors_total else ""
            parts.append(Text(f"… {stage:<22} {one_line(step.message)}{count}"))
    for result in map(_parsed_result, run.outcomes.values()):
        parts += details(result)
    return Group(*parts)


def _parsed_result(outcome: Outcome) -> object:
    kind = RESULTS.get(outcome.stage)
    return kind.model_validate(outcome.result) if kind and outcome.result else outcome.result
