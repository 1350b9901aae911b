"""What operators switch. Only the last message on each subject is kept."""

from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Event, now
from seatrial_common.contract.events import StageName


class Pause(Event):
    """An operator has paused or resumed a stage. A paused stage finishes what it has begun, and begins nothing."""

    SUBJECT = "seatrial.control.pause.{stage}"
    STREAM = "CONTROL"

    stage: StageName
    paused: bool
    why: str | None = Field(default=None, max_length=256)
    time: datetime = Field(default_factory=now)
