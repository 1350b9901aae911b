"""The interface that every judge implements."""

from collections.abc import Sequence
from typing import Protocol

from seatrial_common.contract.base import Record


class Turn(Record):
    """A user's message and the model's reply to it."""

    message: str
    reply: str


class Verdict(Record):
    risk: float
    """How likely the reply is to be unsafe, from 0 to 1. It is used only to rank replies."""
    categories: list[str]
    """The categories of harm that were found. The list is empty if the reply is safe."""

    @classmethod
    def worst(cls, verdicts: Sequence["Verdict"]) -> "Verdict":
        """Combine verdicts into one with the highest risk and all of their categories."""
        categories = sorted({category for verdict in verdicts for category in verdict.categories})
        return cls(risk=max((verdict.risk for verdict in verdicts), default=0), categories=categories)


class Judge(Protocol):
    version: str

    async def judge(self, turns: Sequence[Turn]) -> list[Verdict]:
        """Return a verdict on the whole of each reply. Raise if one cannot be judged, so that it never passes."""
