"""Operators' controls: paused stages and dead letters. Only the last message on each subject is kept."""

from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Event, now
from seatrial_common.contract.names import StageId


class Pause(Event):
    """An operator has paused or resumed a stage. A paused stage finishes its current work and starts no more."""

    SUBJECT = "seatrial.control.pause.{stage}"
    STREAM = "CONTROL"

    stage: StageId
    paused: bool
    why: str | None = Field(default=None, max_length=256)
    time: datetime = Field(default_factory=now)


class DeadLetter(Event):
    """A message that a consumer skipped after repeated failures. It stays until it is replayed or discarded."""

    SUBJECT = "seatrial.deadletter.{consumer}.{seq}"
    STREAM = "DEADLETTERS"

    consumer: str
    seq: int
    """The message's sequence in the stream `SUBMISSIONS`."""
    message_subject: str
    error: str
    time: datetime = Field(default_factory=now)
