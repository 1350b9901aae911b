"""Publishes an inbound event, and waits for the deployment manager's receipt."""

import asyncio
import time
from collections.abc import Mapping

from seatrial_common.contract.base import E
from seatrial_common.contract.events import Receipt
from seatrial_common.contract.inbound import MAX_EVENT_BYTES
from seatrial_common.errors import FinalError, OutageError, SubmissionError
from seatrial_common.messaging.bus import Bus, encode

_RECEIPT_SECONDS = 60


async def publish_for_receipt(bus: Bus, subject: str, body: Mapping[str, object]) -> Receipt:
    if (size := len(encode(body))) > MAX_EVENT_BYTES:
        raise SubmissionError(
            "too_large", f"The event has {size} bytes; the limit is {MAX_EVENT_BYTES}.", "Shorten it."
        )
    if outage := bus.outage():
        raise outage
    seq = await bus.send(subject, body)
    return await wait_for_response(bus, seq, Receipt, seq=seq)


async def wait_for_response(bus: Bus, seq: int, kind: type[E], /, **tokens: object) -> E:
    """Wait for an event that the manager publishes in response to the message at `seq`."""
    deadline = time.monotonic() + _RECEIPT_SECONDS
    stored = f"The message is stored at sequence {seq}"
    pause = 0.01
    try:
        while (event := await bus.get(kind, **tokens)) is None and time.monotonic() < deadline:
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, 0.5)  # Many clients that all poll fast would slow the manager down.
    except OutageError as error:
        remedy = f"{error.remedy} {stored}, so do not send it again."
        raise OutageError(error.code, error.message, remedy) from None
    if event is None:
        message = f"{stored}, but no deployment manager has answered it."
        raise OutageError(
            "no_receipt",
            message,
            "Start the deployment manager, which will then handle the message. Do not send it again.",
        )
    return event


def require_accepted(receipt: Receipt) -> Receipt:
    """Return the receipt, or raise the reason for which it was rejected."""
    if receipt.verdict == "rejected" and (reason := receipt.reason):
        kind = FinalError if reason.fault == "platform" else SubmissionError
        raise kind(reason.code, reason.message, reason.remedy or "")
    return receipt
