"""`seatrial compare`, which shows submissions' results side by side."""

from string import ascii_uppercase
from typing import Annotated

import typer

from seatrial import Client, SeatrialError
from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import one_line, out, print_error, print_json, say, table
from seatrial_cli.results import case_lines
from seatrial_common.queries.comparison import Comparison, Figure

_QUALITY = ("evaluation", "safety", "rating")
_WORSE = 1
_CANNOT_TELL = 2


def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The submission to compare with.", show_default=False)],
    b: Annotated[
        list[str], typer.Argument(metavar="B...", help="The submissions to compare with A.", show_default=False)
    ],
    cases: Annotated[int, typer.Option(min=0, help="How many changed cases to show for each side.")] = 5,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Exit with 1 if any is worse than A on a suite, safety or rating, and with 2 if that cannot be told.",
        ),
    ] = False,
    json: Json = False,
) -> None:
    """Put submissions side by side, and say which differences from the first are more than noise."""
    if len(b) >= len(ascii_uppercase):
        raise typer.BadParameter(f"name at most {len(ascii_uppercase)} submissions")

    async def compare_each(client: Client) -> list[Comparison]:
        return [await client.compare(a, other) for other in b]

    try:
        found = with_client(compare_each)
    except SeatrialError as error:
        print_error(error.reason(), json)
        raise typer.Exit(_CANNOT_TELL if check else 1) from None
    if json:
        print_json(found if len(found) > 1 else found[0])
    elif any(each.differences for each in found):
        _print_comparisons(dict(zip(ascii_uppercase[1:], found, strict=False)), cases)
    else:
        say("None of them has been measured yet.")
    if check:
        raise typer.Exit(_exit_status(found))


def _exit_status(comparisons: list[Comparison]) -> int:
    """Say what fails the check. A suite that the first has run and another has not is a gap, and no pass."""
    statuses = set[int]()
    for comparison in comparisons:
        quality = [each for each in comparison.differences if each.group in _QUALITY]
        worse = [each.name for each in quality if each.better == "a"]
        gaps = [each.name for each in quality if each.group == "evaluation" and each.a and each.better == "unknown"]
        if worse:
            say(f"{comparison.b} is worse than {comparison.a} in: {', '.join(worse)}.")
            statuses.add(_WORSE)
        elif gaps or all(each.better == "unknown" for each in quality):
            missing = ", ".join(gaps) or "any suite, safety or rating"
            say(f"{comparison.b} has no result that compares with {comparison.a}'s in: {missing}.")
            statuses.add(_CANNOT_TELL)
    return min(statuses, default=0)


def _print_comparisons(comparisons: dict[str, Comparison], cases: int) -> None:
    """Print one table, with a column for each submission under its letter, and then each pair's details."""
    names = [f"A is {comparisons['B'].a}", *(f"{letter} is {each.b}" for letter, each in comparisons.items())]
    out.print(f"{', '.join(names[:-1])}, and {names[-1]}. Intervals are at 95%.")
    rows = dict[str, dict[str, str]]()
    for letter, comparison in comparisons.items():
        verdicts = {"a": "A is better", "b": f"{letter} is better", "noise": "within noise", "unknown": ""}
        for each in comparison.differences:
            cells = rows.setdefault(f"{each.group}: {each.name}", {})
            cells |= {"A": _format_figure(each.a), letter: _format_figure(each.b), f"{letter}?": verdicts[each.better]}
    columns = ["A", *(column for letter in comparisons for column in (letter, f"{letter}?"))]
    headers = ["", *("" if column.endswith("?") else column for column in columns)]
    out.print(table(headers, [(name, *(cells.get(column, "") for column in columns)) for name, cells in rows.items()]))
    for letter, comparison in comparisons.items():
        if len(comparisons) > 1:
            out.print(f"\nA against {letter}")
        _print_details(comparison, letter, cases)


def _print_details(found: Comparison, letter: str, cases: int) -> None:
    for note in dict.fromkeys(
        f"{it.name if it.group == 'evaluation' else it.group}: {it.note}" for it in found.differences if it.note
    ):
        out.print(one_line(note))
    for side, other in (("a", letter), ("b", "A")):
        if changes := [each for each in found.changes if each.passed_by == side][:cases]:
            out.print(f"\nCases that only {other} fails")
        for each in changes:
            out.print(case_lines(each.suite, each.failure) if each.failure else f"{each.suite}: case {each.number + 1}")


def _format_figure(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    within = f" ({' to '.join(map(_format_number, figure.interval))})" if figure.interval else ""
    return _format_number(figure.value) + within


def _format_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
