"""What is remembered beside the ratings: the models that were retired, and the voters."""

from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Event, Record
from seatrial_common.contract.control import Pause
from seatrial_common.contract.feedback import Voter


class Retired(Event):
    """The deployment manager has retired this run, after this many battles."""

    SUBJECT = "seatrial.index.retired.{submission_id}"

    submission_id: str
    run: int
    battles: int


class FreshStart(Event):
    """A retired model was redeployed, so only battles past `seq` rate it. Written once for each retirement."""

    SUBJECT = "seatrial.index.fresh-start.{submission_id}.{retired_run}"

    submission_id: str
    retired_run: int
    seq: int


class Voiding(Voter):
    """An admin's decision that none of a voter's votes count. Without a user, it covers all of the key's voters."""

    time: datetime
    by: str | None = None
    """The name of the admin's key."""


class Voidings(Event):
    """The voidings that are in force."""

    SUBJECT = "seatrial.index.voidings"

    voided: list[Voiding] = Field(default=[])


class VoterWeight(Voter):
    """How often a voter has voted, and how much that counts."""

    votes: int
    weight: float
    """The number of battles that the votes count as in the ratings."""
    voided: bool = False


class Turnout(Record):
    """The voters with most votes, and the votes of each key."""

    voters: list[VoterWeight] = Field(default=[])
    """The 100 voters with most votes, most first."""
    votes_by_key: dict[str, int] = Field(default={})
    """The votes of all of each key's voters together."""


class LatestTurnout(Turnout, Event):
    """The turnout at the last fit of the ratings."""

    SUBJECT = "seatrial.control.turnout"
    STREAM = Pause.STREAM
