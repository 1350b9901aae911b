"""How a canary stands."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from seatrial_common.contract.base import Event, Record, now


class SideFigures(Record):
    """Over all steps so far."""

    requests: int = 0
    errors: int = 0
    mean_seconds: float | None = None
    thumbs_up: int = 0
    thumbs_down: int = 0


class CanaryProgress(Event):
    """What the deployment manager last made of a canary."""

    SUBJECT = "seatrial.control.progress.{trial}"
    STREAM = "CONTROL"

    trial: int
    step: int
    verdict: Literal["holding", "passed", "worse"]
    message: str
    incumbent: SideFigures
    candidate: SideFigures
    time: datetime = Field(default_factory=now)
