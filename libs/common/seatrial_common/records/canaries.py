"""The traffic that the gateways have counted for a canary, and the deployment manager's verdict on it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from seatrial_common.contract.base import Event, Record, now

LATENCY_EDGES = [0.05 * 2 ** (step / 2) for step in range(28)]
"""In seconds, half an octave apart."""


class Traffic(BaseModel):
    """The requests, errors and latencies of one side of a canary in one step."""

    requests: int = 0
    errors: int = 0
    timed: int = 0
    slower: list[int] = Field(default=[0] * len(LATENCY_EDGES))
    """How many of the timed replies took longer than each edge."""
    seconds: float = 0

    def time(self, seconds: float) -> None:
        """Count the latency of one reply."""
        self.timed += 1
        self.seconds += seconds
        self.slower = [count + (seconds > edge) for count, edge in zip(self.slower, LATENCY_EDGES, strict=True)]

    def __add__(self, other: "Traffic") -> "Traffic":
        sums = {name: vars(self)[name] + vars(other)[name] for name in vars(self).keys() - {"slower"}}
        return Traffic(**sums, slower=[a + b for a, b in zip(self.slower, other.slower, strict=True)])


class CanaryTraffic(Event):
    """The traffic that one gateway process has counted for a canary. It replaces the last, so a repeat adds nothing."""

    SUBJECT = "seatrial.control.canary.{trial}.{writer}"
    STREAM = "CONTROL"

    trial: int
    writer: str
    steps: dict[int, tuple[Traffic, Traffic]]
    """For each step, the incumbent's traffic and the candidate's."""


class SideFigures(Record):
    """The totals of one side of a canary, over all its steps so far."""

    requests: int = 0
    errors: int = 0
    mean_seconds: float | None = None
    thumbs_up: int = 0
    thumbs_down: int = 0


class CanaryProgress(Event):
    """The deployment manager's latest verdict on a canary."""

    SUBJECT = "seatrial.control.progress.{trial}"
    STREAM = "CONTROL"

    trial: int
    step: int
    verdict: Literal["holding", "passed", "worse"]
    message: str
    incumbent: SideFigures
    candidate: SideFigures
    time: datetime = Field(default_factory=now)
