"""Carries out the erasures that have been asked for. Every step can be repeated, so a kill only delays one."""

import asyncio
from collections import Counter
from datetime import datetime, timedelta
from functools import partial

import structlog
from nats.js.errors import NotFoundError

from seatrial_common.contract.base import now
from seatrial_common.contract.feedback import Battle
from seatrial_common.contract.suites import EVALUATE
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.records.erasures import Erasure
from seatrial_common.records.readiness import consumer_name
from seatrial_common.storage.store import Store
from seatrial_log.erasures import Erasures
from seatrial_recorder.erasure.copies import Copies
from seatrial_recorder.erasure.tables import Tables
from seatrial_recorder.feedback.mover import FeedbackMover
from seatrial_recorder.recorder import Recorder

log = structlog.get_logger()

_POLL_SECONDS = 0.5
_SETTLE = timedelta(seconds=2)
"""By this long after its cutoff, every gateway has published its batch of records and has learnt of the erasure."""
_RETRY = timedelta(seconds=10)
_EVALUATIONS = "evaluations that began before the user's cases were removed from a suite"


class Eraser:
    def __init__(
        self, bus: Bus, store: Store, erasures: Erasures, recorder: Recorder, mover: FeedbackMover, tables: Tables
    ) -> None:
        self._bus = bus
        self._store = store
        self._erasures = erasures
        self._recorder = recorder
        self._mover = mover
        self._tables = tables
        self._evaluations_begun = dict[str, int]()
        """For each waiting erasure, the sequence of the last evaluation that had started when the wait began."""

    async def keep_erasing(self) -> None:
        not_before = dict[str, datetime]()
        while True:
            await self._erasures.refresh()
            for erasure in [each for each in self._erasures.latest.values() if not each.done]:
                if now() < max(erasure.cutoff + _SETTLE, not_before.get(erasure.pseudonym, erasure.cutoff)):
                    continue
                try:
                    await self.erase(erasure)
                except Exception as error:  # An unexpected error's text may quote what was being erased.
                    why = error.message if isinstance(error, SeatrialError) else type(error).__name__
                    log.error("An erasure failed, and will be tried again", pseudonym=erasure.pseudonym, error=why)
                    not_before[erasure.pseudonym] = now() + _RETRY
                    await self._update(erasure, waiting_for=f"another try, after an error: {why}")
            await asyncio.sleep(_POLL_SECONDS)

    async def erase(self, erasure: Erasure) -> None:
        """Take an erasure as far as it can go now."""
        if erasure.waiting_for == _EVALUATIONS and await self._is_evaluating(erasure):
            return
        await self._empty_the_streams()
        request_ids = await self._tables.requests_of(erasure)
        erased = Counter(erasure.erased) + Counter(await self._tables.erase(erasure, request_ids))
        copies = Copies(self._store, request_ids | await self._tables.rated_by(erasure))
        if suites := await asyncio.to_thread(copies.find, "suites/"):
            erased["suites"] = max(erased["suites"], len(suites))
            await self._update(erasure, erased=erased)  # So that a restart still knows to wait for evaluations.
            for uri in suites:
                await asyncio.to_thread(copies.rewrite_suite, uri)
            self._evaluations_begun.pop(erasure.pseudonym, None)
        if erased["suites"] and await self._is_evaluating(erasure):
            await self._update(erasure, erased=erased, waiting_for=_EVALUATIONS)
            return
        for uri in await asyncio.to_thread(copies.find, "evaluations/"):
            erased["reports"] += await asyncio.to_thread(copies.rewrite_report, uri)
        await copies.delete_saved_cases(self._bus)
        await self._update(erasure, erased=+erased, waiting_for=None, done=True, done_at=now())
        self._evaluations_begun.pop(erasure.pseudonym, None)
        log.info("A user has been erased", pseudonym=erasure.pseudonym, **erased)

    async def _empty_the_streams(self) -> None:
        """Move the records and the feedback that are now in the streams to the bucket."""
        end = await self._bus.end_of(Battle.STREAM)
        await self._recorder.drain()
        while await self._mover.move() < end:
            await asyncio.sleep(_POLL_SECONDS)

    async def _is_evaluating(self, erasure: Erasure) -> bool:
        """Return whether an evaluation may still have the user's cases in memory, and so write them to its report."""
        try:
            info = await self._bus.retry_during_outage(
                partial(self._bus.js.consumer_info, Erasure.STREAM, consumer_name(EVALUATE))
            )
        except NotFoundError:
            return False
        begun = self._evaluations_begun.setdefault(
            erasure.pseudonym, info.delivered.stream_seq if info.delivered else 0
        )
        return bool(info.num_ack_pending) and (info.ack_floor.stream_seq if info.ack_floor else 0) < begun

    async def _update(self, erasure: Erasure, **progress: object) -> None:
        """Store an erasure's progress, unless it has been asked for again meanwhile."""

        def decide(last: Erasure | None) -> Erasure | None:
            if last is None or last.requested_at != erasure.requested_at:
                return None
            return None if (updated := last.model_copy(update=progress)) == last else updated

        await self._bus.update(Erasure, decide, pseudonym=erasure.pseudonym)
