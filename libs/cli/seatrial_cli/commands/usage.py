"""`seatrial usage`, which sums requests, tokens and cost over a period."""

import sys
from typing import Annotated

import typer

from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import out, print_json, say, table
from seatrial_common.contract.usage import Amounts
from seatrial_common.queries.usage import COLUMNS, as_csv

_AMOUNT_HEADERS = ("REQUESTS", "ERRORS", "TOKENS IN", "TOKENS OUT", "GPU HOURS", "COST")


def usage(
    since: Annotated[str, typer.Option(help="The start of the period: an age such as 7d, or a date and time.")] = "30d",
    until: Annotated[str | None, typer.Option(help="The end of the period, in the same form. By default, now.")] = None,
    by: Annotated[
        list[str] | None, typer.Option(help="Group by any of submission, alias, developer, key and day.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    json: Json = False,
) -> None:
    """Sum requests, tokens, errors, GPU hours and cost, by submission, alias and developer."""
    report = with_client(lambda client: client.usage(since, until, by or ()))
    if json:
        print_json(report)
    elif csv:
        sys.stdout.buffer.write(as_csv(report).encode())
    elif report.rows:
        rows = [
            [*(getattr(row, COLUMNS[each]) or "-" for each in report.by), *_amount_cells(row)] for row in report.rows
        ]
        total = [*["Total", *[""] * len(report.by)][: len(report.by)], *_amount_cells(report.total)]
        say(f"From {report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} UTC")
        out.print(table([*map(str.upper, report.by), *_AMOUNT_HEADERS], [*rows, total]))
    else:
        say("Nothing was used in that period.")


def _amount_cells(amounts: Amounts) -> list[str]:
    counts = (amounts.requests, amounts.errors, amounts.prompt_tokens, amounts.completion_tokens)
    return [*(f"{count:,}" for count in counts), f"{amounts.gpu_hours:,.2f}", f"{amounts.cost:,.2f}"]
