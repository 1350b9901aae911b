"""`seatrial chat`."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Annotated

import typer

from seatrial_cli.commands.bodies import generation_params
from seatrial_cli.commands.options import Id, Json, Params
from seatrial_cli.connection import find, with_bus
from seatrial_cli.output import err, out, plain, print_json
from seatrial_client.predict import PredictClient
from seatrial_common.contract.events import Health
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.errors import PlatformError, SubmissionError
from seatrial_common.messaging.bus import Bus

_REPLY_SECONDS = 300


def chat(
    submission_id: Id,
    message: Annotated[str | None, typer.Argument(help="Leave it out to talk line by line.")] = None,
    bot_name: Annotated[str, typer.Option(help="The character's name.")] = "Bot",
    memory: Annotated[str, typer.Option(help="The character's persona.")] = "A friendly, helpful companion.",
    param: Params = None,
    json: Json = False,
) -> None:
    """Talk to a deployed model."""
    history: list[dict[str, str]] = []
    body = {"bot_name": bot_name, "memory": memory, "generation_params": generation_params(param)}
    with_bus(lambda bus: _address(bus, submission_id))
    for line in _typed_lines() if message is None else [message]:
        history.append({"sender": "user", "message": line})
        try:
            request = parse(PredictRequest, {**body, "chat_history": history})
        except InvalidInputError as faults:
            raise SubmissionError("invalid_request", str(faults), "Correct each fault named.") from None
        response = with_bus(partial(reply, submission_id=submission_id, request=request))
        history.append({"sender": bot_name, "message": response.predictions[0]})
        if json:
            print_json(response.model_dump(mode="json"), indent=None)
        else:
            out.print(plain(f"{bot_name}: {response.predictions[0]}"))


async def reply(bus: Bus, submission_id: str, request: PredictRequest) -> PredictResponse:
    async with PredictClient(*await _address(bus, submission_id)) as client:
        exchange = await client.predict(request, _REPLY_SECONDS)
    if exchange.response is None:
        remedy = f"Try again, or see `seatrial logs {submission_id}`."
        raise PlatformError("no_reply", f"{client.endpoint} gave no reply: {exchange.detail}", remedy)
    return exchange.response


async def _address(bus: Bus, typed: str) -> tuple[str, str]:
    run = await find(bus, typed)
    if run.status.kind == "blend" and run.status.status == "deployed":
        route = f"/models/{run.status.submission_id}/predict"
        raise SubmissionError("is_a_blend", "A blend has no predictor of its own.", f"Ask the gateway, at {route}.")
    if run.endpoint is None:
        message = f"{run.status.submission_id} is {run.status.status}."
        raise SubmissionError("not_deployed", message, "Only a deployed model answers.")
    if run.health and run.health.health is Health.UNHEALTHY and (reason := run.health.reason):
        raise PlatformError(
            "unhealthy", f"{run.status.submission_id} is unhealthy. {reason.message}", reason.remedy or ""
        )
    return run.endpoint, run.status.submission_id


def _typed_lines() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            err.print("You: ", end="")
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()
