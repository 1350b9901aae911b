"""What has become of the attempts to handle one message."""

from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Event, Record, now

MAX_CRASHES = 10
"""After this many crashes on one message, a stage fails, or a submission or request is set aside."""


class Wait(Record):
    """Why a message waits, and since when."""

    cause: str
    """`queue`, `gpus`, `retry`, `outage` and the like."""
    since: datetime = Field(default_factory=now)

    @property
    def seconds(self) -> float:
        return (now() - self.since).total_seconds()


class Attempts(Event):
    """The failures, crashes and waits of one consumer on one message.

    JetStream's delivery count cannot stand in for them, because waits, outages and restarts raise it too.
    """

    SUBJECT = "seatrial.attempts.{consumer}.{seq}"
    STREAM = "ATTEMPTS"

    consumer: str
    seq: int
    worker: str | None = None
    """Set while an attempt is under way. A worker that finds another's token here knows that the other has died."""
    crashes: int = 0
    failures: int = 0
    """Attempts that failed, which the handler dealt with itself."""
    errors_in_a_row: int = 0
    """Consecutive deliveries on which the handler raised. Not a total, since a message may come round for days."""
    last_error_delivery: int = 0
    blocked: Wait | None = None
    """The outage or missing dependency that the latest attempts have all ended on."""
    idle: Wait | None = None
    """For the trace: why no worker has the message, or what it will have waited for if its worker dies."""

    @property
    def keeps_crashing(self) -> bool:
        return self.crashes >= MAX_CRASHES
