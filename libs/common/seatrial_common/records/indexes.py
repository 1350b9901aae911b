"""Indexes and snapshots, which let a reader find submissions and aliases without scanning the stream."""

from datetime import datetime

from pydantic import Field

from seatrial_common.contract.base import Event
from seatrial_common.contract.status import Status


class IndexEntry(Event):
    """Maps a key to a submission: a service's `name`, a `request` id, a `slug` or a shared `server`'s uid."""

    SUBJECT = "seatrial.index.{index}.{key}"

    index: str
    key: str
    submission_id: str


class ListingLink(Event):
    """One link in a chain of submissions, which a listing follows from the newest to the oldest."""

    SUBJECT = "seatrial.index.listing.{chain}"

    chain: str
    submission_id: str
    created_seq: int
    previous: int
    """The sequence of the link before, or 0."""


class AliasNames(Event):
    """The names of all aliases, which saves a scan of the stream.

    A name is added before its alias is stored, and taken out after the alias is removed.
    """

    SUBJECT = "seatrial.index.aliases"

    names: list[str] = Field(default=[])


class LiveSnapshot(Event):
    """The live submissions and the count of each status, as of one sequence of the stream."""

    SUBJECT = "seatrial.control.roster"
    STREAM = "CONTROL"

    seq: int
    time: datetime
    """The time of the status at that sequence. If it differs, the stream is another one."""
    counts: dict[Status, int]
    live: list[str]
