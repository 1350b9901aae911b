"""Prints the final result of a request, and chooses the command's exit status."""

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
    """Print a request's receipt, and exit with 1 if it was rejected."""
    if as_json:
        print_json(receipt)
    if receipt.verdict == "rejected" and receipt.reason:
        print_error(receipt.reason)
        raise typer.Exit(1)
    if not as_json:
        out.print(receipt.submission_id)


def print_result(run: RunReport, as_json: bool, check_gates: bool = True) -> None:
    """Print a run's status, and exit with 1 if it has failed.

    A command that ends a run sets `check_gates` to false, so that a missed gate does not count as a failure.
    """
    if as_json:
        print_json(report.as_json(run))
    else:
        out.print(report.headline(run))
    if has_failed(run) if check_gates else run.status.status is Status.FAILED:
        raise typer.Exit(1)


def has_failed(run: RunReport) -> bool:
    """Return whether a run has failed a stage or a gate.

    A deployed run whose score misses the floor counts too, because it is about to be deactivated.
    """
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


def has_final_verdict(run: RunReport) -> bool:
    """Return whether a run's report is complete, and a score that misses the floor has changed its status."""
    scored = run.outcomes.get(StageName.SCORE)
    is_judged = scored and (scored.result or (scored.reason and scored.reason.code == "no_replies"))
    return run.settled and not (is_judged and run.status.score_floor and has_failed(run) and _was_just_scored(run))


def _was_just_scored(run: RunReport) -> bool:
    """Return whether the score is under 10 seconds old.

    This bounds the wait for a deactivation, which never comes if the floor was lowered after the run began.
    """
    return now() - run.outcomes[StageName.SCORE].time < timedelta(seconds=10)
