"""`seatrial dead-letters` and `replay`."""

import asyncio
import time
from typing import Annotated

import typer

from seatrial_cli.commands.options import Json
from seatrial_cli.connection import with_bus
from seatrial_cli.output import one_line, out, print_json, say
from seatrial_common.contract.control import DeadLetter, Replay
from seatrial_common.errors import FinalError, OutageError
from seatrial_common.messaging.bus import Bus

_ANSWER_SECONDS = 120


def dead_letters(json: Json = False) -> None:
    """List the messages that a service kept failing on, and has set aside."""
    letters = with_bus(_all)
    if json:
        print_json([each.model_dump(mode="json") for each in letters])
    elif not letters:
        say("Nothing is set aside.")
    else:
        for each in letters:
            when = f"{each.time.astimezone():%Y-%m-%d %H:%M}"
            out.print(f"{each.seq}  {when}  {each.consumer}  {one_line(each.message_subject)}", style="bold")
            out.print(f"  {one_line(each.error)}")


def replay(
    seq: Annotated[int, typer.Argument(help="The message's sequence, from `seatrial dead-letters`.")],
    discard: Annotated[bool, typer.Option("--discard", help="Forget it instead.")] = False,
    json: Json = False,
) -> None:
    """Have a message that was set aside handled again, once the cause is mended."""

    async def work(bus: Bus) -> list[DeadLetter]:
        if not (letters := [each for each in await _all(bus) if each.seq == seq]):
            raise FinalError("no_dead_letter", f"Message {seq} is not set aside.", "See `seatrial dead-letters`.")
        await asyncio.gather(*(_replay(bus, letter, discard) for letter in letters))
        return letters

    letters = with_bus(work)
    verdict = "discarded" if discard else "replayed"
    if json:
        print_json([{"seq": seq, "consumer": each.consumer, "verdict": verdict} for each in letters])
    else:
        out.print(f"Message {seq} was {verdict} by {', '.join(each.consumer for each in letters)}")


async def _all(bus: Bus) -> list[DeadLetter]:
    return sorted([stored.event async for stored in bus.history(DeadLetter)], key=lambda each: each.seq)


async def _replay(bus: Bus, letter: DeadLetter, discard: bool) -> None:
    request = Replay(consumer=letter.consumer, seq=letter.seq, discard=discard)
    await bus.send(request.subject, request.model_dump())
    give_up = time.monotonic() + _ANSWER_SECONDS
    while (now := await bus.get(DeadLetter, **vars(request))) == letter:
        if time.monotonic() > give_up:
            message = f"The consumer {letter.consumer} has not ended the replay within {_ANSWER_SECONDS} s."
            raise OutageError("no_receipt", message, "The request is stored. Check that its service runs.")
        await asyncio.sleep(0.1)
    if now:
        message = f"{letter.consumer} still fails on message {letter.seq}: {now.error}"
        raise FinalError("set_aside", message, "Mend the cause and replay it again, or give --discard.")
