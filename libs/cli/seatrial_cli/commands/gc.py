"""`seatrial gc`, which has the quantizer clear the bucket, and shows what uses the disk."""

import asyncio
import time
from typing import Annotated

import typer
from rich.filesize import decimal

from seatrial_cli.commands.options import Json
from seatrial_cli.connection import call_gateway, gateway_url, with_bus
from seatrial_cli.output import out, plain, print_json
from seatrial_common.commands.gc import read_gc_report, request_gc
from seatrial_common.errors import FinalError
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.gc import GcReport

_POLL_SECONDS = 0.25
_PLACES = {"bucket": "In the bucket", "streams": "In NATS", "home": "On the disk, in the home folder"}


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
    json: Json = False,
) -> None:
    """Remove the artifacts that no run uses and abandoned uploads, and show what uses the disk."""
    report = _through_gateway(dry_run) if gateway_url() else with_bus(lambda bus: _over_nats(bus, dry_run))
    if not json:
        _show(report, dry_run)
    if report.error:
        raise FinalError(report.error.code, report.error.message, report.error.remedy or "")
    if json:
        print_json(report.findings)


async def _over_nats(bus: Bus, dry_run: bool) -> GcReport:
    report = await request_gc(bus, dry_run)
    while not report.done:
        await asyncio.sleep(_POLL_SECONDS)
        report = await read_gc_report(bus, report.seq)
    return report


def _through_gateway(dry_run: bool) -> GcReport:
    report = GcReport.model_validate(call_gateway("POST", "/gc", {"dry_run": dry_run}))
    while not report.done:
        time.sleep(_POLL_SECONDS)
        report = GcReport.model_validate(call_gateway("GET", f"/gc/{report.seq}"))
    return report


def _show(report: GcReport, dry_run: bool) -> None:
    for place, title in _PLACES.items():
        if rows := [each for each in report.disk_use if each.place == place]:
            out.print(f"{title}: {decimal(sum(row.bytes for row in rows))}")
            for row in rows:
                out.print(plain(f"{decimal(row.bytes):>12}  {row.name}"))
    for each in report.findings:
        kind = "kept, since the stream does not know it" if each.kind == "unknown" else each.kind
        out.print(plain(f"{each.uri}  {decimal(each.bytes)}  {kind}"))
    if any(each.kind != "unknown" for each in report.findings):
        out.print(f"{'Would remove' if dry_run else 'Removed'} {decimal(report.removed_bytes)} from the bucket.")
        if not dry_run:  # Garage 2 keeps a block for BLOCK_GC_DELAY after its last use (src/block/manager.rs).
            out.print("The space comes back once the store deletes the data. Garage begins that after 10 minutes.")
    elif not report.error:
        out.print("There is nothing to remove.")
