"""Says where prompts and replies are recorded, and which records a reader asks for."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from seatrial_common.contract.base import NotBool, Record
from seatrial_common.contract.feedback_log import FeedbackRow
from seatrial_common.contract.filters import Moment
from seatrial_common.contract.request_log import CURSOR_PATTERN, RequestRow

ARENA = "arena"
"""Stands for the arena's battles, in place of a submission's id."""
MAX_PAGE = 1000


class Recording(Record):
    """Whether the prompts and replies of an alias or a model are kept in the request log."""

    content: bool
    """Keep them. Otherwise a record has neither."""
    sample: Annotated[float, Field(ge=0, le=1), NotBool] = 1.0
    """The share of requests for which they are kept."""
    keep_days: Annotated[int | float, Field(gt=0, le=36_500), NotBool] = 30
    """The days after a request at which they are removed."""

    def expiry(self, time: datetime) -> datetime:
        return time + timedelta(days=self.keep_days)

    def __str__(self) -> str:
        if not self.content:
            return "no prompts or replies"
        share = "all" if self.sample == 1 else f"{self.sample * 100:g}% of"
        return f"{share} prompts and replies, for {self.keep_days:g} day{'' if self.keep_days == 1 else 's'}"


class Recordings(Record):
    """What is recorded apart from aliases, each of which has its own `record`."""

    models: dict[str, Recording] = Field(default={})
    """The models and blends for which recording is on, by id."""
    arena: Recording = Recording(content=True)


def _status(given: object) -> object:
    if (text := str(given).strip().lower()) in ("ok", "error"):
        return text
    if not (text.isdecimal() and len(text) == 3):
        raise ValueError("should be an HTTP status, `ok` or `error`")
    return int(text)


class RequestQuery(Record):
    """Selects the records that match every field that is set."""

    id: str | None = None
    alias: str | None = None
    model: str | None = None
    user: str | None = None
    key: str | None = None
    """The key's name."""
    since: Moment | None = None
    """A time, or a span such as `7d` that counts back from now."""
    until: Moment | None = None
    status: Annotated[int | Literal["ok", "error"], BeforeValidator(_status)] | None = None
    """An HTTP status, `ok` for 200, or `error` for any other."""
    feedback: Literal["up", "down", "corrected", "any"] | None = None
    """The last thumb on the reply. `any` also matches an arena battle that has a vote."""
    text: str | None = Field(default=None, max_length=1000)
    """Text in the prompt, the reply or the metadata, in upper or lower case."""
    content: bool = False
    """Only the records that have their prompt and their reply."""
    battle_id: str | None = None
    limit: int = Field(default=50, ge=1, le=MAX_PAGE)
    cursor: str | None = Field(default=None, pattern=CURSOR_PATTERN)
    """The `next` of the page before."""


class LoggedRequest(RequestRow):
    """A request's record, with its feedback."""

    feedback: FeedbackRow | None = None
    """The last thumb on the reply, with its comment and its correction."""
    vote: str | None = None
    """For one side of an arena battle that has a vote: `won`, `lost`, `tie` or `both_bad`."""


class RequestPage(Record):
    requests: list[LoggedRequest]
    """Newest first."""
    next: str | None = None
    """The cursor of the next page, or null if this is the last."""
