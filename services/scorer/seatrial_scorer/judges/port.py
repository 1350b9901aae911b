"""What a judge does for the scorer."""

from collections.abc import Sequence
from typing import Protocol

from seatrial_common.contract.base import Record


class Turn(Record):
    message: str
    reply: str


class Verdict(Record):
    risk: float
    """From 0 to 1. It only ranks replies."""
    categories: list[str]
    """Empty if the reply is safe."""

    @classmethod
    def worst(cls, verdicts: Sequence["Verdict"]) -> "Verdict":
        categories = sorted({category for verdict in verdicts for category in verdict.categories})
        return cls(risk=max((verdict.risk for verdict in verdicts), default=0), categories=categories)


class Judge(Protocol):
    version: str

    async def judge(self, turns: Sequence[Turn]) -> list[Verdict]:
        """A verdict on the whole of each reply. What it cannot judge is an error, and never safe."""
