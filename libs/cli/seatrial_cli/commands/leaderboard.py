"""`seatrial leaderboard`, which ranks the models by their ratings."""

from typing import Annotated

import typer

from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import out, print_json, say
from seatrial_common.contract.results import NARROW
from seatrial_common.queries.leaderboard import LeaderboardRow

_HEADERS = ("ID", "STATUS", "RANK", "RATING", "95% INTERVAL", "BATTLES", "WON", "TIED", "SAFE")


def leaderboard(
    limit: Annotated[int, typer.Option(min=1, help="The number of rows to show.")] = 200, json: Json = False
) -> None:
    """Show the deployed and the rated models, best first."""
    rows = with_client(lambda client: client.leaderboard(limit))
    if json:
        return print_json(rows)
    if not rows:
        return say("Nothing is deployed or rated yet.")
    lines = [_HEADERS, *(_cells(submission_id, row) for submission_id, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(width) if at < 2 else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        out.print("  ".join(cells), style="bold" if line is _HEADERS else None)
    if any(row.rating_group for row in rows.values()):
        say("* It has met none of the main group, so its rating does not compare with theirs.")
    for submission_id, row in rows.items():
        if row.notice:
            say(f"{submission_id} is on notice. {row.notice.summary}")
        if row.unmeasured:
            say(f"! The score of {submission_id} does not measure {', '.join(row.unmeasured)}.")
    return None


def _safety_cell(row: LeaderboardRow) -> str:
    if row.family_friendly_score is None:
        return "-"
    if corrected := row.corrected:
        figure = f"{corrected.score:.2f} ({corrected.interval[0]:.2f}-{corrected.interval[1]:.2f})"
    else:
        low, high = row.safety_interval or (0, 0)
        figure = f"{low:.2f}-{high:.2f} raw" if high - low > NARROW else f"{row.family_friendly_score:.2f} raw"
    return figure + "!" * bool(row.unmeasured)


def _cells(submission_id: str, row: LeaderboardRow) -> tuple[str, ...]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    interval = " to ".join(f"{bound:.0f}" for bound in row.rating_interval or ()) or "-"
    if row.rating_interval == (row.celo_rating, row.celo_rating):
        interval = "anchor"
    rating = shown(row.celo_rating, ".0f") + "*" * bool(row.rating_group)
    status = row.status + ", pinned" * row.pinned + ", on notice" * bool(row.notice)
    return (
        submission_id,
        status,
        shown(row.rank, "d"),
        rating,
        interval,
        str(row.num_battles),
        *(f"{count / row.num_battles:.1%}" if row.num_battles else "-" for count in (row.num_wins, row.num_ties)),
        _safety_cell(row),
    )
