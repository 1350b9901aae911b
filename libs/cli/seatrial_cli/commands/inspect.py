"""`seatrial status` and `logs`."""

from typing import Annotated

import typer

from seatrial_cli import report
from seatrial_cli.commands.options import Id, Json
from seatrial_cli.connection import find, local_stack, with_bus
from seatrial_cli.output import out, plain, print_json, say
from seatrial_client.submissions import RunView, endpoint_of
from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import HealthChanged, LogLine, StatusChanged
from seatrial_common.messaging.bus import Bus
from seatrial_common.views.health import health_fields, health_of


def status(
    submission_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Leave it out to list all.")] = None,
    json: Json = False,
) -> None:
    """List the submissions, or show one's report."""
    if submission_id is None:
        return _list(json)

    async def read(bus: Bus) -> RunView:
        await _mention_pauses(bus)
        return await find(bus, submission_id)

    run = with_bus(read)
    stack = local_stack()
    if json:
        return print_json(report.as_json(run))
    return out.print(report.report(run, stack.jaeger_url if stack else None))


def logs(submission_id: Id, json: Json = False) -> None:
    """Show what the services logged about one submission."""

    async def read(bus: Bus) -> list[LogLine]:
        known = (await find(bus, submission_id)).status.submission_id
        return [stored.event async for stored in bus.history(LogLine, submission_id=known)]

    lines = with_bus(read)
    if json:
        print_json([line.model_dump(mode="json") for line in lines])
        return
    for line in lines:
        fields = "".join(f" {key}={value}" for key, value in line.fields.items() if value is not None)
        when = f"{line.timestamp.astimezone():%Y-%m-%d %H:%M:%S}"
        out.print(plain(f"{when} {line.level:<7} {line.service:<18} {line.entry}{fields}"))


def _list(as_json: bool) -> None:
    async def read(bus: Bus) -> list[tuple[StatusChanged, HealthChanged | None]]:
        await _mention_pauses(bus)
        statuses = await bus.latest(StatusChanged)
        return [(await _where_it_is_now(bus, each), await health_of(bus, each)) for each in statuses]

    rows = with_bus(read)
    if as_json:
        print_json([each.model_dump(mode="json") | health_fields(health) for each, health in rows])
    elif not rows:
        say("No submissions yet. Try `seatrial submit HuggingFaceTB/SmolLM2-135M-Instruct`.")
    else:
        # Laid out by hand: a table is slow, and folds an id to fit a narrow terminal, so that it cannot be copied.
        width = max(len(each.submission_id) for each, _ in rows)
        out.print(f"{'ID':<{width}}  STATUS    HEALTH     RUN  SINCE             MODEL", style="bold")
        for each, health in rows:
            state = f"{each.status:<8}  {health.health if health else '-':<9}  {each.run:>3}"
            since = f"{each.time.astimezone():%Y-%m-%d %H:%M}"
            print(plain(f"{each.submission_id:<{width}}  {state}  {since}  {each.model_repo or each.kind}"))


async def _where_it_is_now(bus: Bus, status: StatusChanged) -> StatusChanged:
    return status.model_copy(update={"endpoint": await endpoint_of(bus, status)}) if status.endpoint else status


async def _mention_pauses(bus: Bus) -> None:
    async for stored in bus.history(Pause):
        if (pause := stored.event).paused:
            say(f"{pause.stage} has been paused since {pause.time.astimezone():%Y-%m-%d %H:%M}. {pause.why or ''}")
