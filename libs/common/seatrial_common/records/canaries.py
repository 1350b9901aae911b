"""The traffic that the gateways have counted for a canary."""

from pydantic import BaseModel, Field

from seatrial_common.contract.base import Event

LATENCY_EDGES = [0.05 * 2 ** (step / 2) for step in range(28)]
"""In seconds, half an octave apart."""


class Traffic(BaseModel):
    """Of one side in one step."""

    requests: int = 0
    errors: int = 0
    timed: int = 0
    slower: list[int] = Field(default=[0] * len(LATENCY_EDGES))
    """How many of the timed replies took longer than each edge."""
    seconds: float = 0

    def time(self, seconds: float) -> None:
        self.timed += 1
        self.seconds += seconds
        self.slower = [count + (seconds > edge) for count, edge in zip(self.slower, LATENCY_EDGES, strict=True)]

    def __add__(self, other: "Traffic") -> "Traffic":
        sums = {name: vars(self)[name] + vars(other)[name] for name in vars(self).keys() - {"slower"}}
        return Traffic(**sums, slower=[a + b for a, b in zip(self.slower, other.slower, strict=True)])


class CanaryTraffic(Event):
    """All that one gateway process has seen of a canary. It replaces the last, so a repeat adds nothing."""

    SUBJECT = "seatrial.control.canary.{trial}.{writer}"
    STREAM = "CONTROL"

    trial: int
    writer: str
    steps: dict[int, tuple[Traffic, Traffic]]
    """The incumbent's, and the candidate's."""
