"""`seatrial stages`, which draws the pipeline's stages as a tree."""

from typing import Annotated

import typer
from rich.text import Text
from rich.tree import Tree

from seatrial import StageState
from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import one_line, out, print_json, say
from seatrial_common.contract.flow import MILESTONES, Flow


def stages(
    remove: Annotated[
        str | None, typer.Option(metavar="NAME", help="Remove an outside stage whose worker has stopped.")
    ] = None,
    json: Json = False,
) -> None:
    """Draw the flow of stages, and say which have no worker."""
    if remove is not None:
        with_client(lambda client: client.remove_stage(remove))
        say(f"Removed {remove}. Runs that wait for it go on without it.")
    states = with_client(lambda client: client.stages())
    if json:
        return print_json([each.model_dump(mode="json") | {"built_in": each.built_in} for each in states])
    flow = Flow(stages=list(states))
    trees = {milestone: Tree(Text(milestone, style="bold")) for milestone in MILESTONES}
    for stage in states:
        trees[stage.name] = trees[stage.after].add(_stage_line(stage, flow))
    return out.print(*(trees[milestone] for milestone in MILESTONES))


def _stage_line(stage: StageState, flow: Flow) -> Text:
    facts = ["gate"] * (stage.name in flow.gates)
    if stage.name in flow.blocked:
        facts.append(f"waits for {' and '.join(flow.blocked[stage.name]) or 'deployed'}")
    if not stage.built_in:
        facts.append(f"from {stage.package}")
    if not (stage.has_worker or stage.is_missed):
        facts.append("off")
    warnings = ["no worker"] * stage.is_missed + ["paused"] * bool(stage.pause)
    notes = [Text(one_line(fact), "dim") for fact in facts] + [Text(warning, "red") for warning in warnings]
    return Text.assemble(stage.name, "  " if notes else "", Text(", ").join(notes))
