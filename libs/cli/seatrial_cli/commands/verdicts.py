"""What a command that asked for something prints last, and how it exits."""

import typer

from seatrial import RunReport
from seatrial_cli import report
from seatrial_cli.output import out, print_error, print_json
from seatrial_common.contract.events import Receipt
from seatrial_common.contract.status import Status


def show_receipt(receipt: Receipt, as_json: bool) -> None:
    if as_json:
        print_json(receipt.model_dump(mode="json"))
    if receipt.verdict == "rejected" and receipt.reason:
        print_error(receipt.reason)
        raise typer.Exit(1)
    if not as_json:
        out.print(receipt.submission_id)


def print_result(run: RunReport, as_json: bool) -> None:
    if as_json:
        print_json(report.as_json(run))
    else:
        out.print(report.headline(run))
    if run.status.status is Status.FAILED:
        raise typer.Exit(1)
