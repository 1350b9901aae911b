"""Indexes and snapshots, which let a reader find submissions and aliases without scanning the stream."""

from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Event
from seatrial_common.contract.status import Status


class IndexEntry(Event):
    """Which submission has a service's `name`, a `request` id, or the last version of a `slug`."""

    SUBJECT = "seatrial.index.{index}.{key}"

    index: str
    key: str
    submission_id: str


class ListingLink(Event):
    SUBJECT = "seatrial.index.listing.{chain}"

    chain: str
    submission_id: str
    created_seq: int
    previous: int
    """The sequence of the link before, or 0."""


class AliasNames(Event):
    """It saves a scan of the stream. A name is added before its alias is stored, and taken out after it is removed."""

    SUBJECT = "seatrial.index.aliases"

    names: list[str] = Field(default=[])


class LiveSnapshot(Event):
    SUBJECT = "seatrial.control.roster"
    STREAM = "CONTROL"

    seq: int
    time: datetime
    """Of the status at that sequence. If it differs, the stream is another one."""
    counts: dict[Status, int]
    live: list[str]
