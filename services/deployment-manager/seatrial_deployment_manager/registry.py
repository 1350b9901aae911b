"""Records which ids and request ids are taken. The index is in the stream, so a lookup is one read at any size."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable
from functools import partial

from seatrial_common.contract import names
from seatrial_common.contract.base import now
from seatrial_common.contract.blends import Blend, BlendCreated
from seatrial_common.contract.submission import Created, Submission
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.listing import add_to_listing
from seatrial_common.records.indexes import IndexEntry


class Registry:
    """Allocates submission ids. It needs no lock, because intake records each message before it takes the next."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def first_with_request_id(self, created: Created | BlendCreated) -> str | None:
        """Return the id of this developer's earlier submission with the same `request_id`, if there is one."""
        if created.request_id is None:
            return None
        entry = await self._bus.get(IndexEntry, index="request", key=_key(created.developer_uid, created.request_id))
        return entry.submission_id if entry else None

    async def next_id(self, created: Created | BlendCreated) -> str:
        """Return the first id for a submission whose service name is free. Different slugs can give the same name."""
        if isinstance(created, BlendCreated):
            candidate = partial(names.blend_id, created.model_name, now().date())
            number = 1
        else:
            candidate = partial(names.submission_id, created.source)
            last = await self._bus.get(IndexEntry, index="slug", key=_key(names.slug(created.source)))
            number = _version(last.submission_id) + 1 if last else 1
        while await self._bus.get(IndexEntry, index="name", key=names.service_name(candidate(number))):
            number += 1
        return candidate(number)

    async def reserve(self, submission_id: str, created_seq: int, developer: str | None) -> None:
        """Mark an id as taken, and add it to the lists of submissions."""
        name = IndexEntry(index="name", key=names.service_name(submission_id), submission_id=submission_id)
        await asyncio.gather(
            self._bus.append_once(name), add_to_listing(self._bus, submission_id, created_seq, developer)
        )

    async def record(self, submission: Submission | Blend) -> None:
        """Reserve a submission's id, and index its version and its `request_id`."""
        bus = self._bus
        submission_id = submission.submission_id
        writes: list[Awaitable[object]] = [
            self.reserve(submission_id, submission.created_seq, submission.developer_uid)
        ]
        if isinstance(submission, Submission):
            newest = IndexEntry(index="slug", key=_key(names.slug(submission.model_repo)), submission_id=submission_id)
            writes.append(bus.append_if_newer(newest, lambda entry: _version(entry.submission_id)))
        if submission.request_id is not None:
            key = _key(submission.developer_uid, submission.request_id)
            writes.append(bus.append_once(IndexEntry(index="request", key=key, submission_id=submission_id)))
        await asyncio.gather(*writes)


def _key(*texts: str | None) -> str:
    """Hash texts into an index key, so that users' text never becomes part of a subject."""
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:32]


def _version(submission_id: str) -> int:
    return int(submission_id.rpartition("_v")[2])
