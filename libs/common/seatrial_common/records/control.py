"""Notes that one process leaves for another in the control stream."""

from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Event, now


class Replay(Event):
    """An operator wants a dead letter handled again, or forgotten."""

    SUBJECT = "seatrial.control.replay.{consumer}.{seq}"
    STREAM = "CONTROL"

    consumer: str
    seq: int
    discard: bool = False


class TokenUploaded(Event):
    """The gateway is about to store a Hub token. No service may list a cluster's Secrets, so the sweep reads these."""

    SUBJECT = "seatrial.control.token.{name}"
    STREAM = "CONTROL"

    name: str
    time: datetime = Field(default_factory=now)


class Migrated(Event):
    """A step of the start-up migration has finished."""

    SUBJECT = "seatrial.control.migrated.{step}"
    STREAM = "CONTROL"

    step: str
