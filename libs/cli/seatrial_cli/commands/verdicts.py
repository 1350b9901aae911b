"""What a command that asked for something prints last, and how it exits."""

from datetime import timedelta

import typer

from seatrial import RunReport
from seatrial_cli import report
from seatrial_cli.output import out, print_error, print_json
from seatrial_common.contract.base import now
from seatrial_common.contract.events import Receipt, StageName
from seatrial_common.contract.results import ScoreResult
from seatrial_common.contract.status import Status


def show_receipt(receipt: Receipt, as_json: bool) -> None:
    if as_json:
        print_json(receipt.model_dump(mode="json"))
    if receipt.verdict == "rejected" and receipt.reason:
        print_error(receipt.reason)
        raise typer.Exit(1)
    if not as_json:
        out.print(receipt.submission_id)


def print_result(run: RunReport, as_json: bool, of_a_run: bool = True) -> None:
    """`of_a_run` is false for a command that ends one, to which its gates are nothing."""
    if as_json:
        print_json(report.as_json(run))
    else:
        out.print(report.headline(run))
    if has_failed(run) if of_a_run else run.status.status is Status.FAILED:
        raise typer.Exit(1)


def has_failed(run: RunReport) -> bool:
    """A score's floor takes a model out of service, just after its report is whole."""
    status = run.status
    if status.status is Status.DEPLOYED:
        if status.score_floor is None and status.required_score is None:
            return False
        scored = run.outcomes.get(StageName.SCORE)
        return not (
            scored
            and scored.result
            and ScoreResult.model_validate(scored.result).meets(status.score_floor, status.allowed_unmeasured)
        )
    return status.status is Status.FAILED or bool(status.reason and status.reason.stage)


def has_its_verdict(run: RunReport) -> bool:
    """Its report is whole, and a score that misses the floor has had its effect on the status."""
    scored = run.outcomes.get(StageName.SCORE)
    is_judged = scored and (scored.result or (scored.reason and scored.reason.code == "no_replies"))
    return run.settled and not (is_judged and run.status.score_floor and has_failed(run) and _is_recent(run))


def _is_recent(run: RunReport) -> bool:
    """The operator may have lowered the floor since the run began, and then no effect comes."""
    return now() - run.outcomes[StageName.SCORE].time < timedelta(seconds=10)
