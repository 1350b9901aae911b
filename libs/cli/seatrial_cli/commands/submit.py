"""`seatrial submit`, which submits models and follows them through their stages."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import JsonValue

from seatrial import Client, Receipt, RunReport, SubmissionError
from seatrial_cli import report
from seatrial_cli.commands.bodies import formatter_of, submission_bodies
from seatrial_cli.commands.options import (
    BaseRepo,
    BaseRevision,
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
    Subfolder,
    TokenSecret,
    Wait,
    resolve_repo,
)
from seatrial_cli.commands.verdicts import has_failed, has_final_verdict, print_result, show_receipt
from seatrial_cli.connection import act_as_key_owner, with_client
from seatrial_cli.follow import follow_run
from seatrial_cli.output import out, print_error, print_json, say
from seatrial_common.contract.blends import BlendCreated
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.submission import Created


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
    name: Annotated[str | None, typer.Option(help="A display name.")] = None,
    developer: Annotated[str | None, typer.Option(help="The developer who will own it.")] = None,
    request_id: Annotated[str | None, typer.Option(help="An idempotency key, which makes a repeat safe.")] = None,
    hf_token_secret: TokenSecret = None,
    file: File = None,
    wait: Wait = True,
    json: Json = False,
    label: Annotated[
        list[str] | None,
        typer.Option("--label", "-l", metavar="KEY=VALUE", help="A label to filter by later. Repeatable."),
    ] = None,
    subfolder: Subfolder = None,
    base_repo: BaseRepo = None,
    base_revision: BaseRevision = None,
    merge_adapter: Annotated[
        bool, typer.Option("--merge-adapter", help="Merge the adapter into its base model.")
    ] = False,
    dedicated: Annotated[bool, typer.Option("--dedicated", help="Give the model a server of its own.")] = False,
    suite: Annotated[list[str] | None, typer.Option(help="An evaluation suite to run. Repeatable.")] = None,
    visibility: Annotated[
        str | None, typer.Option(help="`private` or `team`. By default it is `team` if the weights are public.")
    ] = None,
    provider: Annotated[str | None, typer.Option(help="The provider of a hosted model, in place of REPO.")] = None,
    model: Annotated[str | None, typer.Option(help="The provider's name for the hosted model.")] = None,
    system_prompt: Annotated[str | None, typer.Option(help="The system message of a chat that has none.")] = None,
) -> None:
    """Submit a model, and follow it through its stages. It exits with 1 if the run fails any gate."""
    fields: dict[str, JsonValue] = {
        "profile": profile,
        "revision": revision,
        "subfolder": subfolder,
        "hardware": hardware,
        "hf_token_secret": hf_token_secret,
        "model_name": name,
        "developer_uid": developer,
        "request_id": request_id,
        "base_repo": base_repo and resolve_repo(base_repo),
        "base_revision": base_revision,
        "merge_adapter": merge_adapter or None,
        "dedicated": dedicated or None,
        "calibrate": calibrate,
        "fidelity": None if fidelity else False,
        "formatter": formatter_of(formatter),
        "max_cached_responses": max_cached_responses,
        "suites": ",".join(suite) if suite else None,
        "visibility": visibility,
        "provider": provider,
        "model": model,
        "system_prompt": system_prompt,
    }
    bodies, listed = submission_bodies(file, repo, reward_repo, param, fields, label)
    if listed and file:
        _validate_all(bodies, file)
    act_as_key_owner()
    if listed:
        with_client(lambda client: _submit_all(client, bodies, wait, json))
    else:
        with_client(lambda client: _submit_one(client, bodies[0], wait, json))


async def _submit_one(client: Client, body: dict[str, JsonValue], wait: bool, as_json: bool) -> None:
    receipt = await _publish(client, body)
    if not wait or receipt.submission_id is None:
        return show_receipt(receipt, as_json)
    return print_result(await _follow(client, receipt), as_json)


async def _submit_all(client: Client, bodies: list[dict[str, JsonValue]], wait: bool, as_json: bool) -> None:
    """Send every submission, then follow each in turn. Exit with 1 at the end if any has failed."""
    receipts = []
    for number, body in enumerate(bodies, 1):
        receipts.append(receipt := await _publish(client, body))
        if receipt.verdict == "rejected" and receipt.reason:
            print_error(receipt.reason.model_copy(update={"message": f"Item {number}: {receipt.reason.message}"}))
        elif not (wait or as_json):
            out.print(receipt.submission_id)
    failed = any(each.verdict == "rejected" for each in receipts)
    shown: list[object] = []
    for receipt in receipts:
        if not (wait and receipt.submission_id):
            shown.append(receipt)
            continue
        run = await _follow(client, receipt)
        failed |= has_failed(run)
        shown.append(report.as_json(run))
        if not as_json:
            out.print(report.headline(run))
    if as_json:
        print_json(shown)
    raise typer.Exit(failed)


def _validate_all(bodies: list[dict[str, JsonValue]], file: Path) -> None:
    """Validate every submission of a file before any is sent, so that a mistake cannot leave it half submitted."""
    faults = []
    for number, body in enumerate(bodies, 1):
        try:
            parse(BlendCreated if "members" in body else Created, body)
        except InvalidInputError as fault:
            faults.append(f"item {number}: {fault}")
    if faults:
        remedy = "Nothing was submitted. Correct the fields that the message names."
        raise SubmissionError("invalid_submission", f"{file}: {'; '.join(faults)}", remedy)


async def _publish(client: Client, body: dict[str, JsonValue]) -> Receipt:
    receipt = await client.publish(body)
    if receipt.verdict == "duplicate" and receipt.reason:
        say(f"{receipt.reason.message} {receipt.reason.remedy}")
    return receipt


async def _follow(client: Client, receipt: Receipt) -> RunReport:
    say(f"{'Already submitted as' if receipt.verdict == 'duplicate' else 'Submitted'} {receipt.submission_id}")
    return await follow_run(client, receipt.submission_id or "", has_final_verdict)
