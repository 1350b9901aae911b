"""`seatrial status` and `logs`, which show submissions and what was logged about them."""

from typing import Annotated

import typer

from seatrial import Client, Summary
from seatrial_cli import report
from seatrial_cli.commands.options import Id, Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import local_time, one_line, out, plain, print_json, say
from seatrial_common.contract.filters import Filter


def status(
    submission_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A submission's id. Leave it out to list all.")
    ] = None,
    json: Json = False,
    wanted: Filter | None = None,
) -> None:
    """List the submissions, or show one's report."""
    if submission_id is not None and wanted:
        raise typer.BadParameter("give either an ID or filters")

    async def work(client: Client) -> None:
        for stage in await client.stages():
            if pause := stage.pause:  # It would otherwise look like a hang.
                say(f"{pause.stage} has been paused since {local_time(pause.time)}. {pause.why or ''}")
        if submission_id is None:
            return _print_listing(await client.select(wanted or Filter()), json, filtered=wanted is not None)
        run = await client.report(submission_id)
        return print_json(report.as_json(run)) if json else out.print(report.report(run))

    with_client(work)


def logs(submission_id: Id, json: Json = False) -> None:
    """Show what the services logged about one submission."""
    lines = with_client(lambda client: client.logs(submission_id))
    if json:
        print_json(lines)
        return
    for line in lines:
        fields = "".join(f" {key}={value}" for key, value in line.fields.items() if value is not None)
        when = f"{line.timestamp.astimezone():%Y-%m-%d %H:%M:%S}"
        out.print(plain(f"{when} {line.level:<7} {line.service:<18} {line.entry}{fields}"))


def _print_listing(rows: list[Summary], as_json: bool, filtered: bool) -> None:
    if as_json:
        print_json(rows)
    elif not rows:
        hint = "No submissions yet. Try `seatrial submit HuggingFaceTB/SmolLM2-135M-Instruct`."
        say("No submission meets the filters." if filtered else hint)
    else:
        # Laid out by hand: a table is slow, and folds an id to fit a narrow terminal, so that it cannot be copied.
        width = max(len(each.submission_id) for each in rows)
        out.print(f"{'ID':<{width}}  STATUS    HEALTH     RUN  SINCE             MODEL", style="bold")
        for each in rows:
            state = f"{each.status:<8}  {each.health or '-':<9}  {each.run:>3}"
            since = local_time(each.time)
            model = " ".join([each.model_repo or each.kind, *(f"{key}={value}" for key, value in each.labels.items())])
            print(f"{each.submission_id:<{width}}  {state}  {since}  {one_line(model)}")
