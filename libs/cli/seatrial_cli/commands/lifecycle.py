"""`seatrial deactivate`, `redeploy`, `teardown`, `rerun`, `pin` and `unpin`."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Literal

import typer

from seatrial_cli.commands.options import Id, Json, Wait
from seatrial_cli.commands.recovery import parse_time, redeploy_failed
from seatrial_cli.commands.verdicts import print_result, show_receipt
from seatrial_cli.connection import with_bus
from seatrial_cli.follow import follow
from seatrial_cli.output import err, out, print_json
from seatrial_cli.report import stage_line
from seatrial_client.submissions import RunView, request
from seatrial_common.contract.events import Fault, Repeated
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus


def deactivate(submission_id: Id, wait: Wait = True, json: Json = False) -> None:
    """Take a model out of service. It is torn down after the grace period."""
    _ask("deactivate", submission_id, wait, json, lambda now, run: _reached(now, run, Status.INACTIVE, Status.TORNDOWN))


def teardown(submission_id: Id, wait: Wait = True, json: Json = False) -> None:
    """Take a model out of service, and remove its predictor at once."""
    _ask("teardown", submission_id, wait, json, lambda now, run: _reached(now, run, Status.TORNDOWN))


def redeploy(
    submission_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A submission's id.")] = None,
    fault: Annotated[Fault | None, typer.Option(help="Instead of one, all that failed by this one's fault.")] = None,
    since: Annotated[str | None, typer.Option(help="With --fault: a span such as 2h, or a date and time.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="With --fault: only list them.")] = False,
    wait: Wait = True,
    json: Json = False,
) -> None:
    """Start the next run of a failed, inactive or torn-down submission."""
    if submission_id is None and fault and since:
        redeploy_failed(fault, parse_time(since), dry_run, json)
        return
    if submission_id is None or fault or since or dry_run:
        raise typer.BadParameter("give either an ID, or --fault with --since")
    _ask("redeploy", submission_id, wait, json, lambda now, run: now.status.run > run and now.settled)


def rerun(
    submission_id: Id,
    stage: Annotated[Literal["score", "profile"], typer.Argument(help="The stage to repeat.")],
    wait: Wait = True,
    json: Json = False,
) -> None:
    """Score or profile a deployed model again, while it stays in service."""

    async def work(bus: Bus) -> None:
        receipt = await request(bus, "rerun", submission_id, stage=stage)
        if not (wait and receipt.verdict == "accepted"):
            return show_receipt(receipt, json)
        where = {"stage": stage, "submission_id": receipt.submission_id, "run": receipt.run, "take": receipt.seq}
        with err.status(f"Repeating {stage}"):
            while (outcome := await bus.get(Repeated, **where)) is None:
                await asyncio.sleep(0.25)
        if json:
            print_json(outcome.model_dump(mode="json"))
        else:
            out.print(stage_line(outcome))
        raise typer.Exit(outcome.outcome != "completed")

    with_bus(work)


def pin(submission_id: Id, json: Json = False) -> None:
    """Keep a model from being retired."""
    show_receipt(with_bus(lambda bus: request(bus, "pin", submission_id)), json)


def unpin(submission_id: Id, json: Json = False) -> None:
    """Let a pinned model be retired again."""
    show_receipt(with_bus(lambda bus: request(bus, "unpin", submission_id)), json)


def _reached(now: RunView, run: int, *statuses: Status) -> bool:
    return now.status.run > run or now.status.status in (*statuses, Status.FAILED)


def _ask(action: str, submission_id: str, wait: bool, as_json: bool, done: Callable[[RunView, int], bool]) -> None:
    async def work(bus: Bus) -> None:
        receipt = await request(bus, action, submission_id)
        if not (wait and receipt.submission_id and (run := receipt.run)):
            return show_receipt(receipt, as_json)
        return print_result(await follow(bus, receipt.submission_id, lambda now: done(now, run), receipt.seq), as_json)

    with_bus(work)
