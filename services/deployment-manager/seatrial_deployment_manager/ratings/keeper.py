"""Counts the feedback, and publishes the ratings that follow from it. It runs on one replica at a time."""

import asyncio
import time
from contextlib import aclosing

import structlog
from prometheus_client import Counter

from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.feedback import Battle, Notice, Rating, Thumbs, parse_feedback
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.tail import Entry
from seatrial_common.queries.feedback import follow_feedback
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.queries.policy import with_policy
from seatrial_common.records.ratings import FreshStart, LatestTurnout, Retired, Voidings
from seatrial_common.telemetry import tracing
from seatrial_deployment_manager.lifecycle import Lifecycle
from seatrial_deployment_manager.ratings.ledger import Ledger
from seatrial_deployment_manager.ratings.retirer import Retirer
from seatrial_deployment_manager.ratings.snapshots import load_ledger, save_ledger
from seatrial_deployment_manager.settings import ManagerSettings

log = structlog.get_logger()

FEEDBACK = Counter("seatrial_feedback", "Messages read from the feedback stream.", ["verdict"])

_SNAPSHOT_EVERY = 20_000
_MIN_INTERVAL_SECONDS = 0.5
_MIN_PUBLISHED_CHANGE = 0.15
"""A rating that moves by less, and only through other models' battles, is not published again."""


async def keep_ratings(bus: Bus, live: LiveSubmissions, lifecycle: Lifecycle, settings: ManagerSettings) -> None:
    async with Lease(bus, "ratings").when_free(), asyncio.TaskGroup() as tasks:
        loop = _RatingLoop(bus, live, lifecycle, settings, await load_ledger(bus), await bus.latest(FreshStart))
        tasks.create_task(loop.read_feedback())
        await loop.rate_and_retire()


class _RatingLoop:
    def __init__(
        self,
        bus: Bus,
        live: LiveSubmissions,
        lifecycle: Lifecycle,
        settings: ManagerSettings,
        ledger: Ledger,
        starts: list[FreshStart],
    ) -> None:
        self._bus = bus
        self._live = live
        self._lifecycle = lifecycle
        self._settings = settings
        self._ledger = ledger
        self._starts = sorted(starts, key=lambda start: start.seq)
        """The stored fresh starts whose sequence the ledger has not reached yet."""
        self._checked_runs: set[tuple[str, int]] = set()
        self._published: dict[str, Rating] = {}
        self._ledger_lock = asyncio.Lock()
        self._caught_up = asyncio.Event()

    async def read_feedback(self) -> None:
        """Follow the feedback stream for ever, and add each batch to the ledger."""
        async with aclosing(follow_feedback(self._bus, self._ledger.seq)) as batches:
            async for batch in batches:
                if batch.entries:
                    feedback = await self._parse_valid(batch.entries)
                    async with self._ledger_lock:
                        self._add_to_ledger(feedback, batch.entries[-1].seq)
                if batch.caught_up:
                    self._caught_up.set()

    def _add_to_ledger(self, feedback: list[tuple[int, Battle | Thumbs]], last: int) -> None:
        """Add a batch that ends at the sequence `last`, and replay each fresh start at its place in the batch."""
        while self._starts and self._starts[0].seq <= last:
            start = self._starts.pop(0)
            self._ledger.add([each for each in feedback if each[0] <= start.seq])
            self._ledger.start_afresh(start.submission_id, start.subject)
            feedback = [each for each in feedback if each[0] > start.seq]
        self._ledger.add(feedback)
        self._ledger.seq = last

    async def rate_and_retire(self) -> None:
        """For ever: fit the ratings if anything has changed, publish them, and apply the retirement rules."""
        self._published = {each.submission_id: each for each in await self._bus.latest(Rating)}
        retirer = Retirer(self._bus, self._lifecycle, self._settings.judge_submission, self._published.values())
        ratings = dict[str, Rating]()
        fitted = None
        saved = self._ledger.seq
        await self._caught_up.wait()
        while True:
            started = time.monotonic()
            settings = await with_policy(self._bus, self._settings)
            voided = (await self._bus.get(Voidings) or Voidings()).voided
            anchor = settings.anchor, settings.anchor_rating
            deployed = self._live.deployed
            serving = {each.submission_id for each in deployed}
            async with self._ledger_lock:
                await self._give_fresh_starts(deployed)
                import_seq = self._ledger.imports.latest_seq
                rated = serving & self._ledger.models.keys()
                state = self._ledger.seq, rated, len(self._ledger.fresh_starts), anchor, voided
                if changed := fitted != state:
                    fitted = state
                    ratings, turnout = await asyncio.to_thread(self._ledger.rate, serving, *anchor, voided)
                    await self._bus.put(LatestTurnout(**vars(turnout)))
                    if self._ledger.seq >= saved + _SNAPSHOT_EVERY:
                        await save_ledger(self._bus, self._ledger, settings.stream_replicas)
                        saved = self._ledger.seq
            before = retirer.public_notices
            leaving = await retirer.review(deployed, ratings, settings)
            notices = retirer.public_notices
            await self._publish(ratings, notices, {*before, *notices, *(ratings if changed else ())})
            await retirer.retire_due(leaving, ratings, import_seq)
            await asyncio.sleep(max(_MIN_INTERVAL_SECONDS, 2 * (time.monotonic() - started)))

    async def _publish(self, ratings: dict[str, Rating], notices: dict[str, Notice], names: set[str]) -> None:
        """Publish those models' ratings, with their notices, if they have changed."""
        for name in sorted(names):
            last = self._published.get(name)
            notice = notices.get(name)
            rating = (ratings.get(name) or Rating(submission_id=name)).model_copy(update={"notice": notice})
            if _differs(rating, last):
                await self._bus.put(rating)
                self._published[name] = rating
                if notice and not (last and last.notice):
                    await self._log_notice(name, notice)

    async def _log_notice(self, submission_id: str, notice: Notice) -> None:
        """Tell the model's developer, in its log."""
        status = await self._bus.last(StatusChanged, submission_id=submission_id)
        with tracing.span("notice", status.headers if status else {}, submission_id=submission_id, run=notice.run):
            until = notice.retires_at.isoformat(timespec="seconds")
            log.warning("On notice of retirement", submission_id=submission_id, until=until, why=notice.message)

    async def _give_fresh_starts(self, deployed: list[StatusChanged]) -> None:
        """Reset the rating of each model that was retired and has been redeployed since.

        Other redeployments keep their rating, or an owner could erase a bad one by redeploying.
        """
        for model in deployed:
            if model.run > 1 and (model.submission_id, model.run) not in self._checked_runs:
                last = await self._bus.get(Retired, submission_id=model.submission_id)
                if last and last.run < model.run:
                    start = FreshStart(submission_id=model.submission_id, retired_run=last.run, seq=self._ledger.seq)
                    self._ledger.start_afresh(model.submission_id, (await self._bus.append_once(start)).event.subject)
                self._checked_runs.add((model.submission_id, model.run))

    async def _parse_valid(self, entries: list[Entry]) -> list[tuple[int, Battle | Thumbs]]:
        """Parse a batch, and leave out the messages that are malformed or name an unknown submission."""
        feedback = []
        known = dict[str, bool]()
        faults = []
        for entry in entries:
            try:
                each = parse_feedback(entry.data)
                for submission_id in (each.winner, each.loser) if isinstance(each, Battle) else (each.submission_id,):
                    if submission_id not in self._ledger.models and submission_id not in known:
                        known[submission_id] = await self._bus.exists(StatusChanged, submission_id=submission_id)
                    if not known.get(submission_id, True):
                        raise ValueError(f"no submission is named {submission_id}")
                feedback.append((entry.seq, each))
            except ValueError as fault:
                faults.append((entry.seq, fault))
        FEEDBACK.labels("read").inc(len(feedback))
        FEEDBACK.labels("refused").inc(len(faults))
        if faults:
            log.warning("Passed over feedback", messages=len(faults), first_seq=faults[0][0], why=faults[0][1])
        return feedback


def _differs(rating: Rating, last: Rating | None) -> bool:
    """Return whether a rating has changed enough to be published again."""

    def counts(each: Rating) -> tuple[object, ...]:
        record = each.battles, each.wins, each.ties, each.both_bad
        return record, each.group, each.thumbs_up, each.thumbs_down, each.recent_thumbs, each.notice

    if last is None or counts(rating) != counts(last):
        return True
    moves = (rating.rating or 0) - (last.rating or 0), (rating.standard_error or 0) - (last.standard_error or 0)
    return max(map(abs, moves)) > _MIN_PUBLISHED_CHANGE
