"""Which ids and request ids are taken. The index lives in the stream, so a look-up is one read at any size."""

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
    """Safe because intake takes one message at a time, and records it before it takes the next."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def first_with_request_id(self, created: Created | BlendCreated) -> str | None:
        if created.request_id is None:
            return None
        claim = await self._bus.get(IndexEntry, index="request", key=_key(created.developer_uid, created.request_id))
        return claim.submission_id if claim else None

    async def next_id(self, created: Created | BlendCreated) -> str:
        """Return the first id for a submission whose service name is free. Different slugs can give the same name."""
        if isinstance(created, BlendCreated):
            candidate = partial(names.blend_id, created.model_name, now().date())
            number = 1
        else:
            candidate = partial(names.submission_id, created.model_repo)
            last = await self._bus.get(IndexEntry, index="slug", key=_key(names.slug(created.model_repo)))
            number = _version(last.submission_id) + 1 if last else 1
        while await self._bus.get(IndexEntry, index="name", key=names.service_name(candidate(number))):
            number += 1
        return candidate(number)

    async def reserve(self, given: str, created_seq: int, developer: str | None) -> None:
        """Takes the id, and lists it."""
        name = IndexEntry(index="name", key=names.service_name(given), submission_id=given)
        await asyncio.gather(self._bus.append_once(name), add_to_listing(self._bus, given, created_seq, developer))

    async def record(self, submission: Submission | Blend) -> None:
        bus = self._bus
        given = submission.submission_id
        writes: list[Awaitable[object]] = [self.reserve(given, submission.created_seq, submission.developer_uid)]
        if isinstance(submission, Submission):
            newest = IndexEntry(index="slug", key=_key(names.slug(submission.model_repo)), submission_id=given)
            writes.append(bus.append_if_newer(newest, lambda claim: _version(claim.submission_id)))
        if submission.request_id is not None:
            key = _key(submission.developer_uid, submission.request_id)
            writes.append(bus.append_once(IndexEntry(index="request", key=key, submission_id=given)))
        await asyncio.gather(*writes)


def _key(*texts: str | None) -> str:
    """Users' text never becomes part of a subject."""
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:32]


def _version(submission_id: str) -> int:
    return int(submission_id.rpartition("_v")[2])
