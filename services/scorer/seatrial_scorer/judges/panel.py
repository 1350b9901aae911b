"""The configuration of a judge that is made of classifiers."""

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.hardware import OWN_JUDGE
from seatrial_scorer.judges.labelled import OWN_THRESHOLD, Example, own_measurement
from seatrial_scorer.judges.port import Measurement


class Member(Record):
    """The configuration of one classifier of a panel."""

    repo: str
    revision: str | None = None
    labels: dict[str, str] = Field(default={})
    """Maps each label that means unsafe to its category. If it is empty, every label means unsafe."""
    threshold: float = 0.5
    thresholds: dict[str, float] = Field(default={})
    examples: list[Example] = Field(default=[])
    """The operator's additional training examples, for Seatrial's own judge."""


class Panel(Record):
    """A judge made of several classifiers. A reply is flagged if any of them flags it."""

    members: list[Member]

    @property
    def measurement(self) -> Measurement | None:
        """What was measured of Seatrial's own judge, if it is a member. Its error rates hold only as it is shipped."""
        if all(member.repo != OWN_JUDGE for member in self.members):
            return None
        measured = own_measurement()
        is_as_shipped = self.members == [Member(repo=OWN_JUDGE, threshold=OWN_THRESHOLD)]
        return Measurement(overall=measured.overall if is_as_shipped else None, sights=measured.sights)
