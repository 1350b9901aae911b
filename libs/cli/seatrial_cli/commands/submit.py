"""`seatrial submit`."""

from pathlib import Path
from typing import Annotated

import typer

from seatrial_cli.commands.bodies import generation_params, read_body
from seatrial_cli.commands.options import Json, Params, Revision, Wait, located
from seatrial_cli.commands.verdicts import conclude, show_receipt
from seatrial_cli.connection import with_bus
from seatrial_cli.follow import follow
from seatrial_cli.output import say
from seatrial_client import submissions
from seatrial_common.bus import Bus


def submit(
    repo: Annotated[str | None, typer.Argument(help="A Hub id or URL, or a folder.", show_default=False)] = None,
    profile: Annotated[str | None, typer.Option(help="q4, q4z, s0 (the default), t0 or none.")] = None,
    revision: Revision = None,
    hardware: Annotated[str | None, typer.Option(help="A hardware profile.")] = None,
    param: Params = None,
    reward_repo: Annotated[str | None, typer.Option(help="A classifier that picks the best reply.")] = None,
    name: Annotated[str | None, typer.Option(help="A name for people to read.")] = None,
    developer: Annotated[str | None, typer.Option(help="Who submits it.")] = None,
    request_id: Annotated[str | None, typer.Option(help="Repeats of one request id are one submission.")] = None,
    hf_token_secret: Annotated[str | None, typer.Option(help="The name of a secret that holds a Hub token.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="A submission as JSON; options override it.")
    ] = None,
    wait: Wait = True,
    json: Json = False,
) -> None:
    """Submit a model, and follow it through its stages."""
    if repo is None and file is None:
        raise typer.BadParameter("name a model, or give --file", param_hint="REPO")
    body = read_body(file) if file else {}
    typed = {
        "model_repo": repo and located(repo),
        "profile": profile,
        "revision": revision,
        "hardware": hardware,
        "reward_repo": reward_repo and located(reward_repo),
        "model_name": name,
        "developer_uid": developer,
        "request_id": request_id,
        "hf_token_secret": hf_token_secret,
    }
    body.update({key: value for key, value in typed.items() if value is not None})
    if param and isinstance(from_file := body.get("generation_params", {}), dict):
        body["generation_params"] = from_file | generation_params(param)

    async def work(bus: Bus) -> None:
        receipt = await submissions.submit(bus, body)
        if not wait or receipt.submission_id is None:
            return show_receipt(receipt, json)
        say(f"{'Already submitted as' if receipt.verdict == 'duplicate' else 'Submitted'} {receipt.submission_id}")
        return conclude(await follow(bus, receipt.submission_id, lambda run: run.settled), json)

    with_bus(work)
