"""`seatrial redeploy --fault`: every run that an incident failed, at once."""

import re
from datetime import datetime, timedelta

import typer

from seatrial_cli.connection import with_bus
from seatrial_cli.output import out, plain, print_json, say
from seatrial_client.submissions import request
from seatrial_common.contract.base import now
from seatrial_common.contract.events import UNRECOVERABLE, StatusChanged
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def parse_time(typed: str) -> datetime:
    """A span before now, or a date and time. One without a zone is local."""
    text = typed.strip()
    try:
        if re.fullmatch(r"(\d+(\.\d+)?\s*[smhd]\s*)+", text.lower()):
            spans = re.findall(r"([\d.]+)\s*([smhd])", text.lower())
            return now() - sum((timedelta(**{_UNITS[unit]: float(size)}) for size, unit in spans), timedelta())
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        hint = "should be a span such as 90m, 1h30m or 2d, or a time such as 2026-03-01T02:30Z"
        raise typer.BadParameter(hint, param_hint="--since") from None


def redeploy_failed(fault: str, since: datetime, dry_run: bool, as_json: bool) -> None:
    async def work(bus: Bus) -> list[dict[str, object]]:
        rows: list[dict[str, object]] = []
        for each in sorted(await bus.latest(StatusChanged), key=lambda each: each.time):
            failed = each.status is Status.FAILED or (each.reason and each.reason.code == UNRECOVERABLE)
            if failed and each.reason and each.reason.fault == fault and each.time >= since:
                # Naming the run leaves alone a submission that someone has redeployed meanwhile.
                receipt = None if dry_run else await request(bus, "redeploy", each.submission_id, each.run)
                verdict = receipt.verdict if receipt else None
                rows.append({"submission_id": each.submission_id, "code": each.reason.code, "verdict": verdict})
                if not as_json:
                    out.print(plain(f"{each.submission_id}  {each.reason.code}  {verdict or 'would be redeployed'}"))
        return rows

    rows = with_bus(work)
    if as_json:
        print_json(rows)
    elif not rows:
        say(f"Nothing has failed by the {fault}'s fault since {since.astimezone():%Y-%m-%d %H:%M %Z}.")
