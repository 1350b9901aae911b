"""`seatrial compare`, which shows two submissions' results side by side."""

from typing import Annotated

import typer

from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import one_line, out, print_json, say
from seatrial_cli.report import case_lines, table
from seatrial_common.queries.comparison import Figure

_VERDICTS = {"a": "A is better", "b": "B is better", "noise": "within noise", "unknown": ""}


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="A submission's id.", show_default=False)],
    b: Annotated[str, typer.Argument(metavar="B", help="The other submission's id.", show_default=False)],
    cases: Annotated[int, typer.Option(min=0, help="Changed cases to show of each side.")] = 5,
    json: Json = False,
) -> None:
    """Put two submissions side by side, and say which differences are more than noise."""
    found = with_client(lambda client: client.compare(a, b))
    if json:
        return print_json(found)
    if not found.differences:
        return say("Neither has been measured yet.")
    rows = [
        (f"{it.group}: {it.name}", _format_figure(it.a), _format_figure(it.b), _VERDICTS[it.better])
        for it in found.differences
    ]
    out.print(f"A is {found.a}, and B is {found.b}. Intervals are at 95%.", table(["", "A", "B", ""], rows), sep="\n")
    for note in dict.fromkeys(
        f"{it.name if it.group == 'evaluation' else it.group}: {it.note}" for it in found.differences if it.note
    ):
        out.print(one_line(note))
    for side, other in (("a", "B"), ("b", "A")):
        if changes := [each for each in found.changes if each.passed_by == side][:cases]:
            out.print(f"\nCases that only {other} fails")
        for each in changes:
            out.print(case_lines(each.suite, each.failure) if each.failure else f"{each.suite}: case {each.number + 1}")
    return None


def _format_figure(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    within = f" ({' to '.join(map(_format_number, figure.interval))})" if figure.interval else ""
    return _format_number(figure.value) + within


def _format_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
