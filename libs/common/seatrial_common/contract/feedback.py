"""What users think of the models, and the ratings that come of it."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from seatrial_common.contract.base import Event, now
from seatrial_common.contract.names import SubmissionId
from seatrial_common.contract.predict import ChatMessage
from seatrial_common.contract.submission import ShortText

MEAN_RATING = 1000.0

Key = Annotated[ShortText, BeforeValidator(lambda value: str(value) if type(value) is int else value)]

_LONGEST_CONVERSATION = 50_000


def _short(conversation: list[ChatMessage]) -> list[ChatMessage]:
    if sum(len(each.sender) + len(each.message) for each in conversation) > _LONGEST_CONVERSATION:
        raise ValueError(f"should have at most {_LONGEST_CONVERSATION:,} characters")
    return conversation


class Battle(Event):
    """A user preferred one model's reply to another's. It counts once for each `battle_id`."""

    SUBJECT = "submission.feedback"
    STREAM = "FEEDBACK"

    kind: Literal["battle"] = "battle"
    battle_id: Key
    winner: SubmissionId
    loser: SubmissionId
    outcome: Literal["win", "tie", "both_bad"] = "win"
    """Unless it is a win, `winner` and `loser` only name the two sides."""
    more: bool | None = None
    """In an import, true on each battle and false on the last. No rating retires a model in between."""

    @model_validator(mode="after")
    def _two_models(self) -> Self:
        if self.winner == self.loser:
            raise ValueError("loser: should not be the winner")
        return self


class Thumbs(Event):
    """A user liked or disliked a model."""

    SUBJECT = Battle.SUBJECT
    STREAM = Battle.STREAM

    kind: Literal["thumbs"] = "thumbs"
    submission_id: SubmissionId
    thumbs_up: bool
    text: str = Field(default="", max_length=4000)
    feedback_id: Key | None = None
    """Of the thumbs with one id, only the last counts. The mesh gives one with each reply."""
    user_id: Key | None = None
    conversation: Annotated[list[ChatMessage], Field(max_length=200), AfterValidator(_short)] = Field(default=[])
    """What the user judged, for the model's developer to read. The user's own messages have the sender `user`."""

    @classmethod
    def as_published(cls, body: Mapping[str, object]) -> Self:
        """A publisher may have keys of its own by these two names, in any shape. Its thumb still counts."""
        with suppress(ValidationError):
            return cls.model_validate(body)
        return cls.model_validate({key: body[key] for key in body.keys() - {"user_id", "conversation"}})


class Rating(Event):
    """How a model stands with users. Only the last is kept."""

    SUBJECT = "submission.rating.{submission_id}"
    STREAM = "RATINGS"

    submission_id: SubmissionId
    rating: float | None = None
    """On the Elo scale. Null before its first battle."""
    standard_error: float | None = None
    group: int = 0
    """Ratings compare only within a group of models that battles connect. The main one is 0."""
    battles: int = 0
    wins: int = 0
    ties: int = 0
    both_bad: int = 0
    """Those of its ties in which the user liked neither reply."""
    thumbs_up: int = 0
    thumbs_down: int = 0
    recent_thumbs: list[int] = Field(default=[])
    """The sequences of its last 100 thumbs in `FEEDBACK`."""
    time: datetime = Field(default_factory=now)
