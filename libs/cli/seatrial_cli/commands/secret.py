"""`seatrial secret`, which stores and deletes Hub tokens."""

import asyncio
import getpass
import re
import sys
from typing import Annotated

import typer

from seatrial_cli.commands.shared_options import with_shared_options
from seatrial_cli.connection import call_gateway, gateway_url, given, local_stack
from seatrial_cli.output import say
from seatrial_common.contract.names import LABEL_PATTERN, TOKEN_PATTERN, is_uploaded_token
from seatrial_common.errors import FinalError, SubmissionError
from seatrial_common.settings import ClientSettings, load
from seatrial_runtimes.factory import open_runtime
from seatrial_runtimes.settings import RuntimeSettings

app = typer.Typer(help="Store and delete Hub tokens and providers' keys.", no_args_is_help=True)

_MAX_TYPED = 8192


def _validate_name(name: str) -> str:
    if not re.fullmatch(LABEL_PATTERN, name):
        raise typer.BadParameter("use up to 40 lower-case letters, digits and dashes")
    return name


Name = Annotated[str, typer.Argument(callback=_validate_name, help="The secret's name.")]


@app.command("set")
@with_shared_options
def set_secret(name: Name) -> None:
    """Store a token, read from standard input."""
    if is_uploaded_token(name):
        raise typer.BadParameter(
            "that form is kept for uploaded tokens, which are deleted after use", param_hint="NAME"
        )
    typed = getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.read(_MAX_TYPED)
    token = typed.removeprefix("\ufeff").strip()
    if not re.fullmatch(TOKEN_PATTERN, token):
        raise SubmissionError(
            "invalid_token", "The token is empty, too long, or not one word.", "Paste it again, with nothing around it."
        )
    _store(name, token)
    say(f"Stored {name}")


@app.command("delete")
@with_shared_options
def delete_secret(name: Name) -> None:
    """Delete a stored token."""
    _store(name, None)
    say(f"Deleted {name}")


def _store(name: str, token: str | None) -> None:
    """Store a token through the gateway or in the runtime. A token of None deletes it."""
    if gateway_url():
        call_gateway("DELETE" if token is None else "PUT", f"/secrets/{name}", {"token": token} if token else None)
    elif load(ClientSettings, **given).url and not local_stack() and load(RuntimeSettings).runtime == "local":
        message = "A token cannot be kept over NATS, and this machine does not run that platform."
        raise FinalError("needs_a_gateway", message, "Give its gateway's URL, or run this on its machine without one.")
    else:
        asyncio.run(_store_in_the_runtime(name, token))


async def _store_in_the_runtime(name: str, token: str | None) -> None:
    async with open_runtime(load(RuntimeSettings)) as runtime:
        await (runtime.delete_secret(name) if token is None else runtime.put_secret(name, token))
