"""What any outside client does on the bus: publish, await the receipt, read how a run stands."""

import asyncio
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass

from seatrial_common.contract.base import E
from seatrial_common.contract.events import (
    EndpointMoved,
    HealthChanged,
    Outcome,
    Progress,
    Receipt,
    Requested,
    StageName,
    StatusChanged,
)
from seatrial_common.contract.flow import MEASURES, REPEATABLE
from seatrial_common.contract.inbound import MAX_EVENT_BYTES
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Created
from seatrial_common.errors import OutageError, SubmissionError
from seatrial_common.messaging.bus import Bus, encode
from seatrial_common.views.health import health_of
from seatrial_common.views.outcomes import current_outcome, has_ended

# The consumers that take submissions and requests, one at a time.
INTAKE = "intake"
REQUESTS = "requests"

_RECEIPT_SECONDS = 60


@dataclass(frozen=True)
class RunView:
    """How a submission's current run stands."""

    status: StatusChanged
    endpoint: str | None
    outcomes: dict[StageName, Outcome]
    ended_at: dict[StageName, int]
    """The sequence of each outcome."""
    progress: dict[StageName, Progress]
    """The last word of each stage that has not ended."""
    health: HealthChanged | None = None

    @property
    def settled(self) -> bool:
        """Nothing more will happen to the run unless someone asks."""
        if self.status.status is Status.DEPLOYED and self.status.kind == "model":
            return all(stage in self.outcomes for stage in MEASURES)
        return self.status.status is not Status.PENDING


async def submit(bus: Bus, body: Mapping[str, object]) -> Receipt:
    """Returns when an accepted submission has its first status, which comes just after the receipt."""
    receipt = await _ask(bus, Created.SUBJECT, {**body, "request_id": body.get("request_id") or uuid.uuid4().hex})
    if receipt.submission_id:
        await _answer(bus, receipt.seq, StatusChanged, submission_id=receipt.submission_id)
    return receipt


async def request(
    bus: Bus, action: str, submission_id: str, run: int | None = None, stage: str | None = None
) -> Receipt:
    return await _ask(bus, Requested.at(action=action), {"submission_id": submission_id, "run": run, "stage": stage})


async def wait_until_applied(bus: Bus, receipt: Receipt) -> None:
    """Returns when what an accepted request asks for is stored, which is just after its receipt."""
    while (
        info := await bus.retry_during_outage(lambda: bus.js.consumer_info(Receipt.STREAM, REQUESTS))
    ).num_ack_pending:
        if info.delivered and info.delivered.stream_seq > receipt.seq:
            return
        await asyncio.sleep(0.005)


async def view(bus: Bus, submission_id: str) -> RunView | None:
    status = await bus.get(StatusChanged, submission_id=submission_id)
    if status is None:
        return None
    run = {"submission_id": submission_id, "run": status.run}
    outcomes = {}
    ended_at = {}
    progress = {}
    for stage in StageName:
        if stored := await current_outcome(bus, stage, submission_id, status.run):
            outcomes[stage] = stored.event
            ended_at[stage] = stored.seq
        under_way = not stored or (stage in REPEATABLE and not await has_ended(bus, stage, submission_id, status.run))
        if under_way and (step := await bus.get(Progress, stage=stage, **run)):
            progress[stage] = step
    return RunView(status, await endpoint_of(bus, status), outcomes, ended_at, progress, await health_of(bus, status))


async def endpoint_of(bus: Bus, status: StatusChanged) -> str | None:
    """Where a deployed run answers now. Its predictor may have moved since the status was stored."""
    if status.status is not Status.DEPLOYED:
        return None
    moved = await bus.get(EndpointMoved, submission_id=status.submission_id, run=status.run)
    return moved.endpoint if moved else status.endpoint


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
