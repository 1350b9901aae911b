"""`seatrial pause` and `resume`."""

from typing import Annotated

import typer

from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_bus
from seatrial_cli.output import out, print_json
from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import StageName

Stage = Annotated[StageName, typer.Argument(case_sensitive=False, show_default=False)]


def pause(
    stage: Stage, why: Annotated[str, typer.Option(help="Shown to those who wait.")] = "", json: Json = False
) -> None:
    """Let a stage finish what it has begun, and begin nothing more."""
    _switch(Pause(stage=stage, paused=True, why=why[:256] or None), json)


def resume(stage: Stage, json: Json = False) -> None:
    """Let a paused stage go on."""
    _switch(Pause(stage=stage, paused=False), json)


def _switch(wanted: Pause, as_json: bool) -> None:
    def decide(last: Pause | None) -> Pause | None:
        return None if last and (last.paused, last.why) == (wanted.paused, wanted.why) else wanted

    with_bus(lambda bus: bus.update(Pause, decide, stage=wanted.stage))
    if as_json:
        print_json(wanted.model_dump(mode="json"))
    else:
        out.print(f"{wanted.stage} is {'paused' if wanted.paused else 'running'}")
