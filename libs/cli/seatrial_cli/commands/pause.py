"""`seatrial pause` and `resume`, which stop and restart a stage's intake of work."""

from typing import Annotated

import typer

from seatrial import Pause
from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import out, print_json

Stage = Annotated[str, typer.Argument(help="A stage that `seatrial stages` lists, or gc.", show_default=False)]


def pause(
    stage: Stage,
    why: Annotated[str, typer.Option(help="A reason to show on the runs that wait.")] = "",
    json: Json = False,
) -> None:
    """Pause a stage. It finishes its current work, and starts nothing new."""
    _show(with_client(lambda client: client.pause(stage, why[:256] or None)), json)


def resume(stage: Stage, json: Json = False) -> None:
    """Resume a paused stage."""
    _show(with_client(lambda client: client.resume(stage)), json)


def _show(state: Pause, as_json: bool) -> None:
    if as_json:
        print_json(state)
    else:
        out.print(f"{state.stage} is {'paused' if state.paused else 'running'}")
