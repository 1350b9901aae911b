"""`seatrial chat`, which talks to a deployed model or an alias."""

import sys
from collections.abc import Iterator
from operator import methodcaller
from typing import Annotated

import typer

from seatrial import Client, Status
from seatrial.client import checked
from seatrial_cli.commands.bodies import generation_params
from seatrial_cli.commands.options import Id, Json, Params
from seatrial_cli.connection import gateway_url, with_client
from seatrial_cli.output import err, out, plain, print_json
from seatrial_common.contract.aliases import is_alias_name
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.errors import SubmissionError


def chat(
    submission_id: Id,
    message: Annotated[str | None, typer.Argument(help="What to say. Leave it out to hold a conversation.")] = None,
    bot_name: Annotated[str, typer.Option(help="The character's name.")] = "Bot",
    memory: Annotated[str, typer.Option(help="The character's persona. It replaces any system prompt.")] = "",
    param: Params = None,
    json: Json = False,
) -> None:
    """Talk to a deployed model."""
    history: list[dict[str, str]] = []
    body = {"bot_name": bot_name, "memory": memory, "generation_params": generation_params(param)}
    # A gateway shows a status only to its owner, and lets anyone chat.
    if message is None and not (gateway_url() or is_alias_name(submission_id)):
        with_client(lambda client: _require_deployed(client, submission_id))
    for line in _typed_lines() if message is None else [message]:
        history.append({"sender": "user", "message": line})
        request = checked(PredictRequest, {**body, "chat_history": history, "prefer_chat_template": True})
        response: PredictResponse = with_client(methodcaller("predict", submission_id, request))
        history.append({"sender": bot_name, "message": response.predictions[0]})
        if json:
            print_json(response, indent=None)
        else:
            out.print(plain(f"{bot_name}: {response.predictions[0]}"))
            if response.cut:
                err.print(plain(response.cut.summary))


async def _require_deployed(client: Client, submission_id: str) -> None:
    if (status := await client.status(submission_id)).status is not Status.DEPLOYED:
        raise SubmissionError("not_deployed", f"{submission_id} is {status.status}.", "Only a deployed model answers.")


def _typed_lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            err.print("You: ", end="")
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()
