"""Finds the platform that a command is meant for."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from seatrial_cli.stack.description import Description, read_description
from seatrial_client.submissions import RunView, view
from seatrial_common.contract.events import Requested
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.errors import FinalError, SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.settings import BusSettings, load

T = TypeVar("T")

_CONNECT_SECONDS = 3
_OUTAGE_SECONDS = 30


def local_stack() -> Description | None:
    """The stack in this home, unless SEATRIAL_NATS_URL names another platform."""
    settings = load(BusSettings)
    stack = read_description(settings.home)
    elsewhere = "nats_url" in settings.model_fields_set and not (stack and stack.nats_url == settings.nats_url)
    return None if elsewhere else stack


def with_bus(work: Callable[[Bus], Awaitable[T]]) -> T:
    settings = load(BusSettings)
    if stack := local_stack():
        settings = settings.model_copy(update={"nats_url": stack.nats_url})
    elif settings.model_fields_set & {"home", "nats_url"} == {"home"}:  # The default port may be another home's.
        raise FinalError("not_running", f"No stack is running in {settings.home}.", "Start one with `seatrial up`.")

    async def connected() -> T:
        async with Bus.connect(settings, "cli", _OUTAGE_SECONDS, _CONNECT_SECONDS) as bus:
            return await work(bus)

    return asyncio.run(connected())


async def find(bus: Bus, typed: str) -> RunView:
    """An id becomes part of a subject only after it is checked, or `*` would name every submission."""
    try:
        found = await view(bus, parse(Requested, {"submission_id": typed}).submission_id)
    except InvalidInputError:
        found = None
    if found is None:
        raise SubmissionError("unknown_submission", f"No submission is named {typed}.", "See `seatrial status`.")
    return found
