"""`seatrial dead-letters` and `replay`, which list and retry the messages that a service gave up on."""

from typing import Annotated

import typer

from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_client
from seatrial_cli.output import local_time, one_line, out, print_json, say


def dead_letters(json: Json = False) -> None:
    """List the messages that a service kept failing on, and has set aside."""
    letters = with_client(lambda client: client.dead_letters())
    if json:
        print_json(letters)
    elif not letters:
        say("Nothing is set aside.")
    else:
        for each in letters:
            when = local_time(each.time)
            out.print(f"{each.seq}  {when}  {each.consumer}  {one_line(each.message_subject)}", style="bold")
            out.print(f"  {one_line(each.error)}")


def replay(
    seq: Annotated[int, typer.Argument(help="The message's sequence, from `seatrial dead-letters`.")],
    discard: Annotated[bool, typer.Option("--discard", help="Discard the message instead.")] = False,
    json: Json = False,
) -> None:
    """Retry a message that was set aside. Fix the cause first."""
    letters = with_client(lambda client: client.replay(seq, discard))
    verdict = "discarded" if discard else "replayed"
    if json:
        print_json([{"seq": seq, "consumer": each.consumer, "verdict": verdict} for each in letters])
    else:
        out.print(f"Message {seq} was {verdict} by {', '.join(each.consumer for each in letters)}")
