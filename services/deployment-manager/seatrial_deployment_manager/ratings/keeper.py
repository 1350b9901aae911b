"""Counts the feedback, publishes the ratings, and retires models. It runs on one replica at a time."""

import asyncio
import time
from contextlib import aclosing

import structlog
from prometheus_client import Counter

from seatrial_common.contract.base import now
from seatrial_common.contract.events import Reason, StatusChanged
from seatrial_common.contract.feedback import Battle, Notice, Rating, Thumbs, parse_feedback
from seatrial_common.contract.policy import RetirementRules
from seatrial_common.contract.status import Trigger
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.messaging.tail import Entry
from seatrial_common.queries.aliases import held_by_aliases
from seatrial_common.queries.feedback import feedback_at, follow_feedback
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.queries.policy import with_policy
from seatrial_common.queries.submissions import is_pinned
from seatrial_common.records.ratings import FreshStart, LatestTurnout, Retired, Voidings
from seatrial_common.telemetry import tracing
from seatrial_deployment_manager.aliases.lease import alias_lease
from seatrial_deployment_manager.lifecycle import Lifecycle
from seatrial_deployment_manager.ratings.imports import is_under_way
from seatrial_deployment_manager.ratings.ledger import Ledger
from seatrial_deployment_manager.ratings.notices import renew_notices
from seatrial_deployment_manager.ratings.retirement import rests_on_ratings, retirements
from seatrial_deployment_manager.ratings.snapshots import load_ledger, save_ledger
from seatrial_deployment_manager.settings import ManagerSettings

log = structlog.get_logger()

FEEDBACK = Counter("seatrial_feedback", "Messages read from the feedback stream.", ["verdict"])
RETIRED = Counter("seatrial_retirements", "Models that a rule has deactivated, or in a dry run would have.", ["code"])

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
        self._notices: dict[bool, dict[str, Notice]] = {}
        """The models on notice, under whether that is only in a dry run. A dry run's notices are not published."""
        self._ledger_lock = asyncio.Lock()
        self._caught_up = asyncio.Event()
        self._retired_runs: set[tuple[str, int, bool]] = set()
        """Each run that has been retired, with whether that was only a dry run."""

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
        self._notices = {False: {name: each.notice for name, each in self._published.items() if each.notice}}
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
            leaving = await self._leaving(deployed, ratings, settings)
            by_rating = [(model, reason) for model, reason in leaving if rests_on_ratings(reason, deployed, ratings)]
            dry_run = settings.retire_dry_run
            before = self._notices.get(False, {})
            notices = renew_notices(self._notices.get(dry_run, {}), by_rating, settings.retire_after, now())
            self._notices = {dry_run: notices}
            await self._publish(ratings, {*before, *notices, *(ratings if changed else ())})
            importing = bool(notices) and await self._is_importing(import_seq)
            waiting = {name for name, notice in notices.items() if importing or now() < notice.retires_at}
            await self._retire([each for each in leaving if each[0].submission_id not in waiting], ratings, dry_run)
            await asyncio.sleep(max(_MIN_INTERVAL_SECONDS, 2 * (time.monotonic() - started)))

    async def _publish(self, ratings: dict[str, Rating], names: set[str]) -> None:
        """Publish those models' ratings, with their notices, if they have changed."""
        for name in sorted(names):
            last = self._published.get(name)
            notice = self._notices.get(False, {}).get(name)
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

    async def _is_importing(self, latest_seq: int | None) -> bool:
        """Return whether the unfinished import whose latest battle has that sequence is still under way."""
        stored = await feedback_at(self._bus, latest_seq) if latest_seq else None
        return is_under_way(stored.time if stored else None, now())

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

    async def _leaving(
        self, deployed: list[StatusChanged], ratings: dict[str, Rating], rules: RetirementRules
    ) -> list[tuple[StatusChanged, Reason]]:
        """Return the models for which a retirement rule holds. Pins and aliases are read only if there is one."""
        pinned = set(filter(None, [self._settings.judge_submission]))
        checked = set[str]()
        while True:
            leaving = list(retirements(deployed, ratings, rules, now(), pinned))
            if not (unchecked := {model.submission_id for model, _ in leaving} - checked):
                return leaving
            pinned |= set() if checked else set(await held_by_aliases(self._bus))
            checked |= unchecked
            pinned |= {each for each in unchecked if await is_pinned(self._bus, each)}

    async def _retire(self, due: list[tuple[StatusChanged, Reason]], ratings: dict[str, Rating], dry_run: bool) -> None:
        for model, reason in due:
            if (retired := (model.submission_id, model.run, dry_run)) not in self._retired_runs:
                async with alias_lease(self._bus):
                    if model.submission_id in await held_by_aliases(self._bus):  # It has just been promoted.
                        return
                    await self._deactivate(model, reason, ratings.get(model.submission_id), dry_run)
                self._retired_runs.add(retired)

    async def _deactivate(self, model: StatusChanged, reason: Reason, rating: Rating | None, dry_run: bool) -> None:
        submission_id = model.submission_id
        status = await self._bus.last(StatusChanged, submission_id=model.submission_id)
        RETIRED.labels(reason.code).inc()
        with tracing.span("retire", status.headers if status else {}, submission_id=submission_id, run=model.run):
            if dry_run:
                log.warning("In a dry run; it would be retired", submission_id=submission_id, why=reason.message)
                return
            record = Retired(submission_id=submission_id, run=model.run, battles=rating.battles if rating else 0)
            await self._bus.put(record)
            await self._lifecycle.apply(
                submission_id, model.run, Trigger.DEACTIVATE, status.seq if status else 0, reason
            )


def _differs(rating: Rating, last: Rating | None) -> bool:
    """Return whether a rating has changed enough to be published again."""

    def counts(each: Rating) -> tuple[object, ...]:
        record = each.battles, each.wins, each.ties, each.both_bad
        return record, each.group, each.thumbs_up, each.thumbs_down, each.recent_thumbs, each.notice

    if last is None or counts(rating) != counts(last):
        return True
    moves = (rating.rating or 0) - (last.rating or 0), (rating.standard_error or 0) - (last.standard_error or 0)
    return max(map(abs, moves)) > _MIN_PUBLISHED_CHANGE
