"""Recorded traffic with what users said of it, as `seatrial export` reads it from the gateway."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from seatrial_common.contract.base import Record
from seatrial_common.contract.filters import Moment

Source = Literal["requests", "conversations", "battles"]
"""Recorded requests, the conversations that came with thumbs, or the arena's battles that have a winner."""


class Format(StrEnum):
    SFT = "sft"
    DPO = "dpo"
    KTO = "kto"
    SUITE = "suite"


class Example(Record):
    """A request with its reply. Messages are in OpenAI's form."""

    id: str
    """The id of the request's record, or one of the same form for a thumb that names no request."""
    user: str | None = None
    request: dict[str, Any]
    reply: dict[str, Any]
    complete: bool = True
    """False if the reply was cut off."""
    thumbs_up: bool | None = None
    correction: dict[str, Any] | None = None
    """The reply that should have been given."""
    beaten: dict[str, Any] | None = None
    """In a battle, the reply that lost to `reply`."""


class ExampleQuery(Record):
    source: Source = "requests"
    name: str | None = Field(default=None, max_length=256)
    """An alias or a submission. Without it, everything is read, which only an admin may do."""
    model: str | None = Field(default=None, max_length=256)
    """Only what this model answered, or the battles that it was in."""
    since: Moment | None = None
    until: Moment | None = None
    cursor: str | None = None
    """The `next` of the page before."""


class ExamplePage(Record):
    examples: list[Example]
    """Newest first. A page may be empty and still have a next one."""
    next: str | None = None
