"""Prints for the commands: results to standard output, and progress and errors to standard error."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import zip_longest

from rich.console import Console
from rich.table import Table
from rich.text import Text

from seatrial_common.contract.events import Reason
from seatrial_common.errors import FinalError, SeatrialError, as_seatrial_error

# Markup is off and control characters are shown, so that a name or a model's reply cannot drive the terminal.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_LONGEST_ID = 40
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Return the text with its control characters escaped, so that it is safe to print."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def one_line(text: object) -> str:
    """Return the text, safe to print, with each run of white space made one space."""
    return " ".join(plain(text).split())


def local_time(time: datetime) -> str:
    """Format a time to the minute, in this machine's time zone."""
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], numeric: bool = False) -> Table:
    """Build a table. In a narrow terminal it runs over the edge rather than break an id in two."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    grid = Table(box=None, pad_edge=False, padding=(0, 0, 0, 2))
    for column in zip_longest(headers, *cells, fillvalue=""):
        unbroken = min(_LONGEST_ID, max(map(len, " ".join(column).split()), default=0))
        grid.add_column(column[0], justify="right" if numeric else "left", overflow="fold", min_width=unbroken)
    for row in cells:
        grid.add_row(*map(Text, row))
    return grid


def say(message: str) -> None:
    """Print a message for the user to standard error."""
    err.print(plain(message))


def print_json(value: object, indent: int | None = 2) -> None:
    """Print a value as JSON. It may be a record, or contain records."""
    print(json.dumps(value, indent=indent, default=lambda record: record.model_dump(mode="json")), flush=True)


def print_error(reason: Reason, as_json: bool = False) -> None:
    if as_json:
        print_json({"error": reason.model_dump()})
    err.print(plain(f"Error ({reason.code}): {reason.message}"), style="red")
    if reason.remedy:
        say(reason.remedy)


def as_cli_error(cause: Exception) -> SeatrialError:
    """Convert an exception to a typed error. A missing module becomes advice on which extra to install."""
    if isinstance(cause, ModuleNotFoundError):
        remedy = "Install the service's extra, or all of them: pip install '.[all]'."
        return FinalError("extra_missing", f"This command needs {cause.name}, which is not installed.", remedy)
    return as_seatrial_error(cause)
