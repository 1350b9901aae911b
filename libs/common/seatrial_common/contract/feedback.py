"""Users' feedback on models, and the ratings that are computed from it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from seatrial_common.contract.base import Event, Record, now
from seatrial_common.contract.cloudevents import read_inbound
from seatrial_common.contract.inbound import describe
from seatrial_common.contract.names import SubmissionId
from seatrial_common.contract.openai_chat import Message
from seatrial_common.contract.predict import ChatMessage
from seatrial_common.contract.submission import ShortText

MEAN_RATING = 1000.0

Key = Annotated[ShortText, BeforeValidator(lambda value: str(value) if type(value) is int else value)]

_LONGEST_CONVERSATION = 50_000
_DESCRIPTIVE_FIELDS = {"user_id", "conversation", "request_id", "alias", "correction"}


def _check_length(conversation: list[ChatMessage]) -> list[ChatMessage]:
    if sum(len(each.sender) + len(each.message) for each in conversation) > _LONGEST_CONVERSATION:
        raise ValueError(f"should have at most {_LONGEST_CONVERSATION:,} characters")
    return conversation


def _check_correction(correction: str | Message) -> str | Message:
    if isinstance(correction, Message) and correction.role != "assistant":
        raise ValueError("should be a text, or a message whose role is assistant")
    if not (correction.strip() if isinstance(correction, str) else correction.content or correction.tool_calls):
        raise ValueError("should not be empty")
    return correction


UserDigest = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


class Voter(Record):
    """Who cast a vote: a key, or one end user of an app's or an admin's key."""

    key: ShortText
    """The key's name."""
    user_digest: UserDigest | None = None
    """A keyed digest of the end user's name. The name itself is not stored."""

    def covers(self, other: "Voter") -> bool:
        """Return whether the other voter is this one, or one of this key's end users."""
        return self.key == other.key and self.user_digest in (None, other.user_digest)


class Battle(Event):
    """A user preferred one model's reply to another's. It counts once for each `battle_id`."""

    SUBJECT = "submission.feedback"
    STREAM = "FEEDBACK"

    kind: Literal["battle"] = "battle"
    battle_id: Key
    winner: SubmissionId
    loser: SubmissionId
    outcome: Literal["win", "tie", "both_bad"] = "win"
    """How the battle ended. Unless it is `win`, `winner` and `loser` only name the two sides."""
    more: bool | None = None
    """In an import, this is true on every battle but the last, where it is false. Until then no rating retires a model.
    """
    imported_by: ShortText | None = None
    """Whose import `more` speaks of. Only the same sender can end an import. The gateway fills it in."""
    cast_by: Voter | None = None
    """Who voted. One voter's weight is bounded, and a battle without one counts in full. The gateway fills it in."""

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
    """The id that the gateway returned with the reply. Of several thumbs with one id, only the last counts."""
    user_id: Key | None = None
    conversation: Annotated[list[ChatMessage], Field(max_length=200), AfterValidator(_check_length)] = Field(default=[])
    """The conversation that was rated, for the model's developer to read. The user's sender is `user`."""
    request_id: Key | None = None
    """The reply's `X-Request-Id`, which attaches the thumb to its record in the request log."""
    alias: Key | None = None
    """The alias that the reply came through. By default it is that of the record."""
    correction: Annotated[str | Message, AfterValidator(_check_correction)] | None = None
    """The reply that should have been given, as a text or as an assistant's message with tool calls."""

    @classmethod
    def as_published(cls, body: Mapping[str, object]) -> Self:
        """Parse a thumb, dropping whichever of the fields that only describe it are invalid.

        A publisher may use those keys for data of its own, and its thumb must still count.
        """
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            invalid = _DESCRIPTIVE_FIELDS & {fault["loc"][0] for fault in error.errors()}
        return cls.model_validate({key: body[key] for key in body.keys() - invalid})


class Feedback(Thumbs):
    """A thumb as it is read back. Its texts are empty once they have expired or been erased."""

    seq: int
    """Its place in the stream `FEEDBACK`."""
    time: datetime


def parse_feedback(data: bytes) -> Battle | Thumbs:
    """Parse one message. Unknown fields are allowed, because a publisher would never learn of a refusal."""
    try:
        return Battle.model_validate_json(data)
    except ValidationError:
        inbound = read_inbound(data)
    thumbs = inbound.body.get("kind") == "thumbs"
    try:
        return (
            Thumbs.as_published(inbound.keyed("feedback_id"))
            if thumbs
            else Battle.model_validate(inbound.keyed("battle_id"))
        )
    except ValidationError as error:
        raise ValueError(describe(error)) from None


class Notice(Record):
    """A retirement rule holds for a model, which is retired if it goes on holding without a break."""

    run: int
    code: str
    message: str
    since: datetime
    retires_at: datetime
    """The earliest time of the retirement. An import that is under way delays it."""

    @property
    def summary(self) -> str:
        """Say why, and until when in the reader's time zone."""
        until = f"{self.retires_at.astimezone():%Y-%m-%d %H:%M}"
        return f"{self.message} Unless that changes, it is retired at {until}, or after any import that is under way."


class Rating(Event):
    """A model's rating and its counts of feedback. Only the latest is kept."""

    SUBJECT = "submission.rating.{submission_id}"
    STREAM = "RATINGS"

    submission_id: SubmissionId
    rating: float | None = None
    """The rating on the Elo scale. It is null before the model's first battle."""
    standard_error: float | None = None
    group: int = 0
    """The group of models that battles connect this one to. Ratings compare only within one. The main group is 0."""
    battles: int = 0
    wins: int = 0
    ties: int = 0
    both_bad: int = 0
    """The number of ties in which the user liked neither reply."""
    thumbs_up: int = 0
    thumbs_down: int = 0
    recent_thumbs: list[int] = Field(default=[])
    """The sequences of the model's last 100 thumbs in the stream `FEEDBACK`."""
    notice: Notice | None = None
    """It is set while the model is on notice of retirement."""
    time: datetime = Field(default_factory=now)
