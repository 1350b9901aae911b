"""The interface that every judge implements."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from seatrial_common.contract.base import Record
from seatrial_common.contract.results import Sight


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
        """Return a verdict on the whole of each reply, read as an answer to its message.

        Raise if one cannot be judged, so that it never passes.
        """


class Measurement(Record):
    """A judge's hits and false alarms, per reply, on labelled data that played no part in making it."""

    overall: Sight | None
    """The counts behind its sensitivity and specificity, or None if they do not hold for the judge as configured."""
    sights: dict[str, Sight]
    """The counts for each category of harm that there is such data for."""


@runtime_checkable
class MeasuredJudge(Protocol):
    """A judge that may bring its own measurement, which then takes the place of the trial."""

    measurement: Measurement | None
