"""Applies a lifecycle action, such as `deactivate`, to every submission that meets the filters."""

from collections.abc import Sequence
from datetime import datetime

import typer

from seatrial import Client, StatusChanged
from seatrial_cli.connection import with_client
from seatrial_cli.output import out, plain, print_json, say
from seatrial_common.contract.events import UNRECOVERABLE
from seatrial_common.contract.filters import Filter
from seatrial_common.contract.status import Status, statuses_for


def request_for_all(
    action: str,
    submission_id: str | None,
    wanted: Filter | None,
    dry_run: bool,
    as_json: bool,
    stage: str | None = None,
    force: bool = False,
    suites: Sequence[str] = (),
) -> None:
    """Request an action for each matching submission, and exit with 1 if any request is rejected.

    It waits for the receipts, but not for the runs. It skips submissions whose status rules the action out.
    """
    if (submission_id is None) == (wanted is None):
        raise typer.BadParameter("give either an ID or filters, such as --status or --label")

    async def work(client: Client) -> list[dict[str, object]]:
        found = await client.select(wanted) if wanted else [await client.status(submission_id or "")]
        applicable = [
            each for each in found if each.status in statuses_for(action) and not (stage and each.kind == "blend")
        ]
        if skipped := len(found) - len(applicable):
            say(f"Passed over {skipped} that {action} does not apply to.")
        return [
            await _request_for_one(client, action, each, each.status, dry_run, as_json, stage, force, suites)
            for each in applicable
        ]

    _print_verdicts(with_client(work), as_json, if_empty=f"Nothing to {action}.")


def redeploy_failed(fault: str, since: datetime, dry_run: bool, as_json: bool, wanted: Filter | None) -> None:
    """Redeploy every run that has failed by that fault since then, as after an incident."""

    async def work(client: Client) -> list[dict[str, object]]:
        rows: list[dict[str, object]] = []
        for each in await client.select(wanted or Filter()):
            failed = each.status is Status.FAILED or (each.reason and each.reason.code == UNRECOVERABLE)
            if failed and each.reason and each.reason.fault == fault and each.time >= since:
                row = await _request_for_one(client, "redeploy", each, each.reason.code, dry_run, as_json)
                rows.append({"submission_id": each.submission_id, "code": each.reason.code, "verdict": row["verdict"]})
        return rows

    none_found = f"Nothing has failed by the {fault}'s fault since {since.astimezone():%Y-%m-%d %H:%M %Z}."
    _print_verdicts(with_client(work), as_json, none_found)


def _print_verdicts(rows: list[dict[str, object]], as_json: bool, if_empty: str) -> None:
    """End a command that made many requests, and exit with 1 if any was rejected."""
    if as_json:
        print_json(rows)
    elif not rows:
        say(if_empty)
    raise typer.Exit(any(row["verdict"] == "rejected" for row in rows))


async def _request_for_one(
    client: Client,
    action: str,
    status: StatusChanged,
    why: str,
    dry_run: bool,
    as_json: bool,
    stage: str | None = None,
    force: bool = False,
    suites: Sequence[str] = (),
) -> dict[str, object]:
    """Request an action for one submission, print the verdict, and return its row for `--json`."""
    # Naming the run leaves alone a submission that someone has redeployed meanwhile.
    receipt = None if dry_run else await client.request(action, status.submission_id, status.run, stage, force, suites)
    reason = receipt.reason if receipt else None
    if not as_json:
        verdict = f"{receipt.verdict} {reason.message if reason else ''}" if receipt else f"would {action}"
        out.print(plain(f"{status.submission_id}  {why}  {verdict}".strip()))
    return {
        "submission_id": status.submission_id,
        "status": status.status,
        "verdict": receipt.verdict if receipt else None,
        "reason": reason.model_dump() if reason else None,
    }
