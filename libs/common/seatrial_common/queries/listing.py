"""Lists submissions by a filter, either all at once or in pages.

Pages come from linked lists in the stream, one of all submissions and one for each developer. So a page costs the same
however many submissions there are.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator

from pydantic import ValidationError

from seatrial_common.contract.events import Health, Reason, StatusChanged
from seatrial_common.contract.filters import Filter
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.health import health_fields, health_of
from seatrial_common.queries.report import endpoint_of
from seatrial_common.queries.submissions import submitted_at
from seatrial_common.records.indexes import ListingLink

_MAX_SCANNED = 5000
"""A page ends after this many submissions, however few of them the filter has let through."""


def _chain_name(developer: str | None) -> str:
    """Return the subject token of a developer's list, or of the list of all submissions."""
    return "all" if developer is None else hashlib.sha256(developer.encode()).hexdigest()[:32]


async def add_to_listing(bus: Bus, submission_id: str, created_seq: int, developer: str | None) -> None:
    """Append a submission to the list of all, and to its developer's.

    Intake takes submissions in order, so one that is no newer than a list's last link is in it already.
    """

    async def extend(chain: str) -> None:
        end = await bus.last(ListingLink, chain=chain)
        link = ListingLink(
            chain=chain, submission_id=submission_id, created_seq=created_seq, previous=end.seq if end else 0
        )
        await bus.update_from(end, lambda last: None if last and last.created_seq >= created_seq else link)

    await asyncio.gather(*map(extend, {_chain_name(None), _chain_name(developer)}))


async def _newest_first(bus: Bus, developer: str | None, cursor: int | None = None) -> AsyncIterator[ListingLink]:
    """Walk a list from its newest link, or from `cursor`, which is a link's `previous`."""
    chain = _chain_name(developer)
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


async def select_submissions(bus: Bus, wanted: Filter) -> list[Summary]:
    """Return every submission that meets the filter, by the time of its last change."""
    statuses = sorted(await bus.latest(StatusChanged), key=lambda status: status.time)
    return [summary for status in statuses if (summary := await _summary_if_selected(bus, wanted, status))]


async def read_page(
    bus: Bus, wanted: Filter, developer: str | None, limit: int, cursor: int | None
) -> tuple[list[Summary], int | None]:
    """Return one page of a developer's submissions, or of everyone's, newest first, and the next page's cursor."""
    page = []
    scanned = 0
    async for link in _newest_first(bus, developer, cursor):
        status = await bus.get(StatusChanged, submission_id=link.submission_id)
        if status and (summary := await _summary_if_selected(bus, wanted, status)):
            page.append(summary)
        if (scanned := scanned + 1) == _MAX_SCANNED or len(page) == limit:
            return page, link.previous or None
    return page, None


async def _summary_if_selected(bus: Bus, wanted: Filter, status: StatusChanged) -> Summary | None:
    if not wanted.admits(status):
        return None
    if (wanted.older_than or wanted.newer_than) and not wanted.admits_age(await submitted_at(bus, status)):
        return None
    endpoint = await endpoint_of(bus, status) if status.endpoint else None
    return Summary(**vars(status) | {"endpoint": endpoint} | health_fields(await health_of(bus, status)))
