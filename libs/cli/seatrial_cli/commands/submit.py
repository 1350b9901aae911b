"""`seatrial submit`."""

from typing import Annotated

import typer
from pydantic import JsonValue

from seatrial_cli.commands.bodies import formatter_of, submission_body
from seatrial_cli.commands.options import (
    Calibrate,
    Fidelity,
    File,
    FormatterOption,
    Hardware,
    Json,
    MaxCached,
    Params,
    Profile,
    Repo,
    Revision,
    RewardRepo,
    TokenSecret,
    Wait,
)
from seatrial_cli.commands.verdicts import print_result, show_receipt
from seatrial_cli.connection import with_bus
from seatrial_cli.follow import follow
from seatrial_cli.output import say
from seatrial_client import submissions
from seatrial_common.messaging.bus import Bus


def submit(
    repo: Repo = None,
    profile: Profile = None,
    calibrate: Calibrate = None,
    fidelity: Fidelity = True,
    revision: Revision = None,
    hardware: Hardware = None,
    param: Params = None,
    reward_repo: RewardRepo = None,
    formatter: FormatterOption = None,
    max_cached_responses: MaxCached = None,
    name: Annotated[str | None, typer.Option(help="A name for people to read.")] = None,
    developer: Annotated[str | None, typer.Option(help="Who submits it.")] = None,
    request_id: Annotated[str | None, typer.Option(help="Repeats of one request id are one submission.")] = None,
    hf_token_secret: TokenSecret = None,
    file: File = None,
    wait: Wait = True,
    json: Json = False,
) -> None:
    """Submit a model, and follow it through its stages."""
    fields: dict[str, JsonValue] = {
        "profile": profile,
        "revision": revision,
        "hardware": hardware,
        "hf_token_secret": hf_token_secret,
    }
    fields |= {"model_name": name, "developer_uid": developer, "request_id": request_id}
    fields |= {"calibrate": calibrate, "fidelity": None if fidelity else False}
    fields |= {"formatter": formatter_of(formatter), "max_cached_responses": max_cached_responses}
    body = submission_body(file, repo, reward_repo, param, fields)

    async def work(bus: Bus) -> None:
        receipt = await submissions.submit(bus, body)
        if receipt.verdict == "duplicate" and receipt.reason:
            say(f"{receipt.reason.message} {receipt.reason.remedy}")
        if not wait or receipt.submission_id is None:
            return show_receipt(receipt, json)
        say(f"{'Already submitted as' if receipt.verdict == 'duplicate' else 'Submitted'} {receipt.submission_id}")
        return print_result(await follow(bus, receipt.submission_id, lambda run: run.settled), json)

    with_bus(work)
