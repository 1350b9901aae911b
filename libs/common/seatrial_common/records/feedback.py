"""What stays in the feedback stream of the messages that have been moved to the bucket."""

from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Event, Record
from seatrial_common.contract.feedback import Battle


class BareVote(Record):
    """A message of the feedback stream, without its text or any user's name."""

    time: datetime
    """When the stream stored the message."""
    data: str
    """The vote as JSON. It is `{}` if the message was malformed, and so counted for nothing."""


class MovedFeedback(Event):
    """The bucket has the text of all feedback up to a sequence, and these votes replace the messages that had any.

    It is in the same stream as those messages, after them, and is stored before any of them is deleted. So a reader or
    a backup that lacks a message always has its vote.
    """

    SUBJECT = "seatrial.votes"
    STREAM = Battle.STREAM

    through: int
    votes: dict[int, BareVote] = Field(default={})
    """By the sequence of the message that each replaces, in order."""
