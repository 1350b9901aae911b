"""What any outside client does on the bus: publish, and await the receipt."""

import asyncio
import time
import uuid
from collections.abc import Mapping

from seatrial_common.contract.base import E
from seatrial_common.contract.events import (
    Receipt,
    Requested,
    StatusChanged,
)
from seatrial_common.contract.inbound import MAX_EVENT_BYTES
from seatrial_common.contract.submission import Created
from seatrial_common.errors import OutageError, SubmissionError
from seatrial_common.messaging.bus import Bus, encode

# The consumers that take submissions and requests, one at a time.
INTAKE = "intake"
REQUESTS = "requests"

_RECEIPT_SECONDS = 60


async def submit(bus: Bus, body: Mapping[str, object]) -> Receipt:
    """Returns when an accepted submission has its first status, which comes just after the receipt."""
    receipt = await _ask(bus, Created.SUBJECT, {**body, "request_id": body.get("request_id") or uuid.uuid4().hex})
    if receipt.submission_id:
        await _answer(bus, receipt.seq, StatusChanged, submission_id=receipt.submission_id)
    return receipt


async def request(
    bus: Bus, action: str, submission_id: str, run: int | None = None, stage: str | None = None, force: bool = False
) -> Receipt:
    body = {"submission_id": submission_id, "run": run, "stage": stage, **({"force": True} if force else {})}
    return await _ask(bus, Requested.at(action=action), body)


async def move_alias(bus: Bus, action: str, body: Mapping[str, object]) -> Receipt:
    """An accepted move has been made."""
    return await _ask(bus, Requested.at(action=action), body)


async def wait_until_applied(bus: Bus, receipt: Receipt) -> None:
    """Returns when what an accepted request asks for is stored, which is just after its receipt."""
    while (
        info := await bus.retry_during_outage(lambda: bus.js.consumer_info(Receipt.STREAM, REQUESTS))
    ).num_ack_pending:
        if info.delivered and info.delivered.stream_seq > receipt.seq:
            return
        await asyncio.sleep(0.005)


async def _ask(bus: Bus, subject: str, body: Mapping[str, object]) -> Receipt:
    if (size := len(encode(body))) > MAX_EVENT_BYTES:
        raise SubmissionError(
            "too_large", f"The event has {size} bytes; the limit is {MAX_EVENT_BYTES}.", "Shorten it."
        )
    if outage := bus.outage():
        raise outage
    seq = await bus.send(subject, body)
    return await _answer(bus, seq, Receipt, seq=seq)


async def _answer(bus: Bus, seq: int, kind: type[E], /, **tokens: object) -> E:
    give_up = time.monotonic() + _RECEIPT_SECONDS
    stored = f"The message is stored at sequence {seq}"
    try:
        while (event := await bus.get(kind, **tokens)) is None and time.monotonic() < give_up:
            await asyncio.sleep(0.02)
    except OutageError as error:
        remedy = f"{error.remedy} {stored}, so do not send it again."
        raise OutageError(error.code, error.message, remedy) from None
    if event is None:
        message = f"{stored}, but no deployment manager has answered it."
        raise OutageError("no_receipt", message, "Start one, and it will. Do not send the message again.")
    return event
