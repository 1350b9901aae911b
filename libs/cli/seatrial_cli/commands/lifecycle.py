"""`seatrial deactivate`, `redeploy`, `teardown`, `rerun`, `pin`, `unpin`, `share` and `unshare`."""

from typing import Annotated

import typer

from seatrial import Client, RunReport, Status
from seatrial_cli.commands.bulk import redeploy_failed, request_for_all
from seatrial_cli.commands.options import Json, Wait, parse_time
from seatrial_cli.commands.verdicts import has_final_verdict, print_result, show_receipt
from seatrial_cli.connection import with_client
from seatrial_cli.follow import follow_run
from seatrial_cli.output import err, out, print_json
from seatrial_cli.report import stage_line
from seatrial_common.contract.events import Fault
from seatrial_common.contract.filters import Filter

Id = Annotated[str | None, typer.Argument(metavar="[ID]", help="A submission's id.", show_default=False)]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list the submissions that would be affected.")]
Force = Annotated[bool, typer.Option("--force", help="Do it even if an alias holds the model.")]


def deactivate(
    submission_id: Id = None,
    wait: Wait = True,
    json: Json = False,
    dry_run: DryRun = False,
    wanted: Filter | None = None,
    force: Force = False,
) -> None:
    """Take a model out of service. It is torn down after the grace period."""
    _request("deactivate", submission_id, wanted, dry_run, wait, json, force)


def teardown(
    submission_id: Id = None,
    wait: Wait = True,
    json: Json = False,
    dry_run: DryRun = False,
    wanted: Filter | None = None,
    force: Force = False,
) -> None:
    """Take a model out of service, and remove its predictor at once."""
    _request("teardown", submission_id, wanted, dry_run, wait, json, force)


def redeploy(
    submission_id: Id = None,
    fault: Annotated[Fault | None, typer.Option(help="Redeploy every run that failed with this fault.")] = None,
    since: Annotated[
        str | None, typer.Option(help="With --fault, how far back to look: an age such as 2h, or a time.")
    ] = None,
    dry_run: DryRun = False,
    wait: Wait = True,
    json: Json = False,
    wanted: Filter | None = None,
) -> None:
    """Start the next run of a failed, inactive or torn-down submission."""
    if submission_id is None and fault and since:
        redeploy_failed(fault, parse_time(since, "--since"), dry_run, json, wanted)
    elif fault or since:
        raise typer.BadParameter("give --fault together with --since, and no ID")
    else:
        _request("redeploy", submission_id, wanted, dry_run, wait, json)


def rerun(
    submission_id: Id = None,
    stage: Annotated[
        str | None, typer.Argument(metavar="STAGE", help="The stage: score, profile, evaluate, or one of your own.")
    ] = None,
    suite: Annotated[list[str] | None, typer.Option(help="With `evaluate`, run only this suite. Repeatable.")] = None,
    wait: Wait = True,
    json: Json = False,
    dry_run: DryRun = False,
    wanted: Filter | None = None,
) -> None:
    """Apply a stage to a deployed model, again or for the first time, while it stays in service."""
    suites = suite or []
    if stage is None:  # With filters, the only argument is the stage.
        if not (wanted and submission_id):
            raise typer.BadParameter("give an ID and a stage, or a stage and filters")
        return request_for_all("rerun", None, wanted, dry_run, json, stage=submission_id, suites=suites)
    if dry_run or wanted or submission_id is None:
        return request_for_all("rerun", submission_id, wanted, dry_run, json, stage, suites=suites)

    async def work(client: Client) -> None:
        receipt = await client.request("rerun", submission_id, stage=stage, suites=suites)
        if not (wait and receipt.verdict == "accepted"):
            return show_receipt(receipt, json)
        with err.status(f"Repeating {stage}"):
            outcome = await client.wait_for_rerun(receipt)
        if json:
            print_json(outcome)
        else:
            out.print(stage_line(outcome))
        raise typer.Exit(outcome.outcome != "completed")

    return with_client(work)


def pin(submission_id: Id = None, json: Json = False, dry_run: DryRun = False, wanted: Filter | None = None) -> None:
    """Keep a model from being retired."""
    _request("pin", submission_id, wanted, dry_run, False, json)


def unpin(submission_id: Id = None, json: Json = False, dry_run: DryRun = False, wanted: Filter | None = None) -> None:
    """Let a pinned model be retired again."""
    _request("unpin", submission_id, wanted, dry_run, False, json)


def share(submission_id: Id = None, json: Json = False, dry_run: DryRun = False, wanted: Filter | None = None) -> None:
    """Let every developer call a model."""
    _request("share", submission_id, wanted, dry_run, False, json)


def unshare(
    submission_id: Id = None, json: Json = False, dry_run: DryRun = False, wanted: Filter | None = None
) -> None:
    """Make a model private: it answers only its owner, admins, and callers of its aliases."""
    _request("unshare", submission_id, wanted, dry_run, False, json)


def _has_finished(action: str, report: RunReport, run: int) -> bool:
    """Return whether a report shows that an action on that run has finished, or that it never will."""
    if action == "redeploy":
        return report.status.run > run and has_final_verdict(report)
    goal = Status.INACTIVE if action == "deactivate" else Status.TORNDOWN
    return report.status.run > run or report.status.status in (goal, Status.TORNDOWN, Status.FAILED)


def _request(
    action: str,
    submission_id: str | None,
    wanted: Filter | None,
    dry_run: bool,
    wait: bool,
    as_json: bool,
    force: bool = False,
) -> None:
    """Request an action for one submission and follow it, or request it for all that meet the filters."""
    if dry_run or wanted or submission_id is None:
        return request_for_all(action, submission_id, wanted, dry_run, as_json, force=force)

    async def work(client: Client) -> None:
        receipt = await client.request(action, submission_id, force=force)
        if not (wait and receipt.submission_id and (run := receipt.run)):
            return show_receipt(receipt, as_json)
        ended = await follow_run(
            client, receipt.submission_id, lambda report: _has_finished(action, report, run), receipt.seq
        )
        return print_result(ended, as_json, check_gates=action == "redeploy")

    return with_client(work)
