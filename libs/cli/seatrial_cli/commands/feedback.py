"""`seatrial feedback`, which lists thumbs, and `seatrial erase`, which removes an end user's content."""

import asyncio
from typing import Annotated

import typer

from seatrial import Client, ErasureStatus, Feedback
from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import local_time, out, plain, print_json, say, table

_POLL_SECONDS = 0.5
_SHOWN_CHARACTERS = 60


def feedback(
    name: Annotated[str, typer.Argument(help="A submission's id, or an alias.")],
    limit: Annotated[int, typer.Option(min=1, help="How many thumbs to list.")] = 100,
    json: Json = False,
) -> None:
    """List the thumbs, comments and corrections that a model or an alias has had, newest first."""
    found = with_client(lambda client: client.feedback(name, limit))
    if json:
        print_json(found)
    elif found:
        out.print(table(["TIME", "THUMB", "MODEL", "REQUEST", "COMMENT", "CORRECTION"], list(map(_cells, found))))
    else:
        say(f"{name} has had no thumbs.")


def _cells(each: Feedback) -> list[str]:
    correction = each.correction if isinstance(each.correction, str | None) else "(a tool call)"
    texts = [" ".join((text or "-").split())[:_SHOWN_CHARACTERS] for text in (each.text, correction)]
    time = local_time(each.time)
    return [time, "up" if each.thumbs_up else "down", each.submission_id, each.request_id or "-", *texts]


def erase(
    user: Annotated[str, typer.Option(help="The end user, exactly as your application names them.")],
    wait: Annotated[bool, typer.Option(help="Wait until the erasure is done.")] = True,
    status: Annotated[bool, typer.Option("--status", help="Start nothing, and show the last erasure.")] = False,
    json: Json = False,
) -> None:
    """Remove an end user's prompts, replies and comments from everywhere. Counts and ratings stay."""

    async def work(client: Client) -> ErasureStatus:
        erasure = await (client.erasure(user) if status else client.erase(user))
        said = None
        while wait and not (status or erasure.done):
            if erasure.waiting_for != said:
                say(f"Waiting for {(said := erasure.waiting_for)}.")
            await asyncio.sleep(_POLL_SECONDS)
            erasure = await client.erasure(user)
        return erasure

    erasure = with_client(work)
    if json:
        print_json(erasure)
    else:
        out.print(plain(_summary(erasure)))


def _summary(erasure: ErasureStatus) -> str:
    if not erasure.done:
        return f"The erasure is under way, and waits for {erasure.waiting_for}. Add --status to see it again."
    if not erasure.erased:
        return "Done, but nothing was found to erase. Check the name, whose case and spaces count."
    counts = ", ".join(f"{name}: {count:,}" for name, count in erasure.erased.items())
    return f"Erased ({counts}). The log now calls this user {erasure.pseudonym}."
