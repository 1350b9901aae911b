"""The submissions, newest first, as chains of links in the stream. A page costs the same at any size."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

from pydantic import ValidationError

from seatrial_common.contract.events import Health, Reason, StatusChanged
from seatrial_common.contract.filters import Filter
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.health import health_fields, health_of
from seatrial_common.queries.report import endpoint_of
from seatrial_common.records.indexes import ListingLink


def chain_of(developer: str | None) -> str:
    return "all" if developer is None else hashlib.sha256(developer.encode()).hexdigest()[:32]


async def add_to_listing(bus: Bus, submission_id: str, created_seq: int, developer: str | None) -> None:
    """Intake takes submissions in order, so one that is no newer than a chain's last link is in it already."""

    async def extend(chain: str) -> None:
        end = await bus.last(ListingLink, chain=chain)
        link = ListingLink(
            chain=chain, submission_id=submission_id, created_seq=created_seq, previous=end.seq if end else 0
        )
        await bus.update_from(end, lambda last: None if last and last.created_seq >= created_seq else link)

    await asyncio.gather(*map(extend, {chain_of(None), chain_of(developer)}))


async def newest_first(bus: Bus, developer: str | None, cursor: int | None = None) -> AsyncIterator[ListingLink]:
    """`cursor` is a link's `previous`."""
    chain = chain_of(developer)
    try:
        link = await (bus.at(ListingLink, cursor) if cursor else bus.get(ListingLink, chain=chain))
    except ValidationError:
        return
    while link and link.chain == chain:
        yield link
        link = await bus.at(ListingLink, link.previous) if link.previous else None


class Summary(StatusChanged):
    """A submission in a list."""

    health: Health | None = None
    """Whether it answers now. Null unless it is live and has been looked at."""
    health_reason: Reason | None = None


async def summary_of(bus: Bus, status: StatusChanged) -> Summary:
    endpoint = await endpoint_of(bus, status) if status.endpoint else None
    return Summary(**vars(status) | {"endpoint": endpoint} | health_fields(await health_of(bus, status)))


async def is_selected(bus: Bus, wanted: Filter, status: StatusChanged) -> bool:
    if not wanted.admits(status):
        return False
    if not (wanted.older_than or wanted.newer_than):
        return True
    first = await anext(bus.history(StatusChanged, submission_id=status.submission_id), None)
    return wanted.admits_age(first.event.time if first else status.time)
