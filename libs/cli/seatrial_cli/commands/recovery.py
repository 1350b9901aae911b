"""`seatrial redeploy --fault`, which redeploys every run that failed during an incident."""

from datetime import datetime

import typer

from seatrial import Client
from seatrial_cli.commands.bulk import print_verdicts, request_for_one
from seatrial_cli.connection import with_client
from seatrial_common.contract.events import UNRECOVERABLE
from seatrial_common.contract.filters import Filter, time_of
from seatrial_common.contract.status import Status


def parse_time(typed: str) -> datetime:
    try:
        return time_of(typed)
    except ValueError as fault:
        raise typer.BadParameter(str(fault), param_hint="--since") from None


def redeploy_failed(fault: str, since: datetime, dry_run: bool, as_json: bool, wanted: Filter | None) -> None:
    async def work(client: Client) -> list[dict[str, object]]:
        rows: list[dict[str, object]] = []
        for each in await client.select(wanted or Filter()):
            failed = each.status is Status.FAILED or (each.reason and each.reason.code == UNRECOVERABLE)
            if failed and each.reason and each.reason.fault == fault and each.time >= since:
                row = await request_for_one(client, "redeploy", each, each.reason.code, dry_run, as_json)
                rows.append({"submission_id": each.submission_id, "code": each.reason.code, "verdict": row["verdict"]})
        return rows

    none_found = f"Nothing has failed by the {fault}'s fault since {since.astimezone():%Y-%m-%d %H:%M %Z}."
    print_verdicts(with_client(work), as_json, none_found)
