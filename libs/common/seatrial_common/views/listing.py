"""The submissions, newest first, as chains of links in the stream. A page costs the same at any size."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

from pydantic import ValidationError

from seatrial_common.contract.base import Event
from seatrial_common.messaging.bus import Bus


class Claim(Event):
    """Which submission has a service's `name`, a `request` id, or the last version of a `slug`."""

    SUBJECT = "seatrial.index.{index}.{key}"

    index: str
    key: str
    submission_id: str


class Link(Event):
    SUBJECT = "seatrial.index.listing.{chain}"

    chain: str
    submission_id: str
    created_seq: int
    previous: int
    """The sequence of the link before, or 0."""


def chain_of(developer: str | None) -> str:
    return "all" if developer is None else hashlib.sha256(developer.encode()).hexdigest()[:32]


async def add_to_listing(bus: Bus, submission_id: str, created_seq: int, developer: str | None) -> None:
    """Intake takes submissions in order, so one that is no newer than a chain's last link is in it already."""

    async def extend(chain: str) -> None:
        end = await bus.last(Link, chain=chain)
        link = Link(chain=chain, submission_id=submission_id, created_seq=created_seq, previous=end.seq if end else 0)
        await bus.update_from(end, lambda last: None if last and last.created_seq >= created_seq else link)

    await asyncio.gather(*map(extend, {chain_of(None), chain_of(developer)}))


async def newest_first(bus: Bus, developer: str | None, cursor: int | None = None) -> AsyncIterator[Link]:
    """`cursor` is a link's `previous`."""
    chain = chain_of(developer)
    try:
        link = await (bus.at(Link, cursor) if cursor else bus.get(Link, chain=chain))
    except ValidationError:
        return
    while link and link.chain == chain:
        yield link
        link = await bus.at(Link, link.previous) if link.previous else None
