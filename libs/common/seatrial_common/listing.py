"""The submissions, newest first, as chains of links in the stream. A page costs the same at any size."""

import hashlib
from collections.abc import AsyncIterator

from pydantic import ValidationError

from seatrial_common.bus import Bus
from seatrial_common.contract.base import Event


class Link(Event):
    SUBJECT = "seatrial.index.listing.{chain}"

    chain: str
    submission_id: str
    previous: int
    """The sequence of the link before, or 0."""


def chain_of(developer: str | None) -> str:
    return "all" if developer is None else hashlib.sha256(developer.encode()).hexdigest()[:32]


async def enlist(bus: Bus, submission_id: str, developer: str | None) -> None:
    """Only intake calls it, for one submission at a time."""
    for chain in {chain_of(None), chain_of(developer)}:
        last = await bus.last(Link, chain=chain)
        if not last or last.event.submission_id != submission_id:
            link = Link(chain=chain, submission_id=submission_id, previous=last.seq if last else 0)
            await bus.update(Link, lambda now: link if now == (last and last.event) else None, chain=chain)  # noqa: B023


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
