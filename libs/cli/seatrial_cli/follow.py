"""Follows a run with one line for each stage. On a terminal, a stage's line moves while it works."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from operator import itemgetter

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from seatrial import Client, RunReport
from seatrial_cli.output import err, one_line
from seatrial_cli.report import stage_line
from seatrial_common.contract.base import now

_BRIEF_WAIT = timedelta(seconds=3)
"""Every stage waits a moment for its worker, which is not worth a line."""
_POLL_SECONDS = 0.25


async def follow_run(
    client: Client, submission_id: str, until: Callable[[RunReport], bool], after: int = 0
) -> RunReport:
    """Print a run's progress until `until` holds, and return its report.

    Stages that ended at or before the stream's sequence `after` are not printed.
    """
    shown: set[object] = set()
    spinner = Spinner("dots")
    with Live(console=err, transient=True, refresh_per_second=8, redirect_stdout=False) as live:
        while True:
            run = await client.report(submission_id)
            for key, line in _permanent_lines(run, after):
                if key not in shown:
                    shown.add(key)
                    err.print(line)
            if until(run):
                return run
            live.update(_progress_table(run, spinner))
            await asyncio.sleep(_POLL_SECONDS)


def _permanent_lines(run: RunReport, after: int) -> list[tuple[object, Text]]:
    """Return the lines that stay on the screen, each with a key by which it is printed only once.

    Without a terminal they include long waits, which would otherwise look like a hang.
    """
    ended = [run.outcomes[stage] for stage, seq in sorted(run.ended_at.items(), key=itemgetter(1)) if seq > after]
    lines: list[tuple[object, Text]] = [((each.run, each.stage), stage_line(each)) for each in ended]
    for stage, step in run.progress.items():
        is_brief = step.waiting == "worker" and now() - step.time < _BRIEF_WAIT
        if step.waiting not in (None, "turn") and not is_brief and not err.is_terminal:
            lines.append(((step.run, stage, step.waiting), Text(f"… {stage:<12}  {one_line(step.message)}")))
    return lines


def _progress_table(run: RunReport, spinner: Spinner) -> Table:
    table = Table.grid(padding=(0, 1))
    for stage, step in run.progress.items():
        bar = ProgressBar(step.total, step.done or 0, width=20) if step.total else ""
        count = f"{step.done}/{step.total}" if step.total and not step.tensors_total else ""
        table.add_row(spinner, f"{stage:<12} ", Text(one_line(step.message), no_wrap=True), bar, count)
    if not run.progress:
        table.add_row(spinner, "waiting")
    return table
