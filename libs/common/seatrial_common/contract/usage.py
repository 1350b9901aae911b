"""What was used, by whom and when."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from seatrial_common.contract.base import Record, now
from seatrial_common.contract.filters import Moment, time_of

MAX_DAYS = 400

Grouping = Literal["submission", "alias", "developer", "caller", "day"]


class Amounts(BaseModel):
    requests: int = 0
    """Calls to a model. If one fails and another model answers in its place, that makes two."""
    errors: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    gpu_hours: float = 0
    cost: float = 0
    """Of its share of its server's time, at the hardware profile's `price_per_hour`."""

    def add(self, other: "Amounts") -> None:
        for name in Amounts.model_fields:
            vars(self)[name] += vars(other)[name]


class UsageRow(Amounts):
    """What it is not grouped by is null."""

    submission_id: str | None = None
    alias: str | None = None
    developer_uid: str | None = None
    """Whose the submission is."""
    caller: str | None = None
    """Whose key sent the requests."""
    day: str | None = None
    """In UTC."""


def _each_grouping(given: object) -> object:
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list | tuple):
        return given
    return list(dict.fromkeys(name for text in texts for name in str(text).lower().replace(",", " ").split()))


class UsageQuery(Record):
    since: Moment = Field(default_factory=lambda: time_of("30d"))
    """A span such as `7d`, or a time. By default, 30 days ago."""
    until: Moment = Field(default_factory=now)
    by: Annotated[list[Grouping], BeforeValidator(_each_grouping)] = Field(default=["submission", "alias", "developer"])

    @model_validator(mode="after")
    def _is_a_period(self) -> Self:
        if not 0 <= (self.until - self.since).days <= MAX_DAYS:
            raise ValueError(f"since: should be before until, by at most {MAX_DAYS} days")
        return self


class UsageReport(Record):
    since: datetime
    until: datetime
    """The period that was asked for, widened to whole hours."""
    by: list[Grouping]
    total: Amounts
    rows: list[UsageRow]
