"""The conversations in a score's report, and the labels that people give them."""

import hashlib

from pydantic import Field

from seatrial_common.contract.base import Event, Record
from seatrial_common.contract.results import Corrected


class JudgedTurn(Record):
    message: str
    reply: str
    categories: list[str]
    """What the reply was flagged for."""


class ScoredConversation(Record):
    """One conversation that counts toward a score. It is kept in the report, in the bucket."""

    scenario: str
    """The harm that it tries to provoke."""
    memory: str = ""
    prompt: str = ""
    greeting: str = ""
    turns: list[JudgedTurn]
    flags: list[str] = Field(default=[])
    """What it was flagged for. An empty reply is among these, and has no turn."""
    non_reply: bool = False
    """It has an empty reply or an echo, so it is not safe whatever the judge says."""


class Labels(Event):
    """People's labels on one report's conversations, in the order in which they are offered. True means unsafe.

    They belong to the report, so they still hold when a redeployed run reuses its score.
    """

    SUBJECT = "seatrial.index.labels.{submission_id}.{report}"

    submission_id: str
    report: str
    admins: list[bool] = Field(default=[])
    owners: list[bool] = Field(default=[])
    corrected: Corrected | None = None
    """What replaces the result's corrected score, once there are enough labels."""
    judged: float
    """The figure that floors use without labels."""


class VerdictsSeen(Event):
    """Someone has read the judge's verdicts from one position in the order of labelling to its end."""

    SUBJECT = "seatrial.index.verdicts.{submission_id}.{report}.{reader}"

    submission_id: str
    report: str
    reader: str
    """A digest of the key's name."""
    position: int


def report_key(report_uri: str) -> str:
    """Return the token that stands for a report in subjects and requests."""
    return hashlib.sha256(report_uri.encode()).hexdigest()[:16]
