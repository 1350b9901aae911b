"""Puts the models that the retirement rules name on notice, and deactivates each when its time has come."""

from collections.abc import Iterable

import structlog
from prometheus_client import Counter

from seatrial_common.contract.base import now
from seatrial_common.contract.events import Reason, StatusChanged
from seatrial_common.contract.feedback import Notice, Rating
from seatrial_common.contract.policy import RetirementRules
from seatrial_common.contract.status import Trigger
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.aliases import held_by_aliases
from seatrial_common.queries.feedback import feedback_at
from seatrial_common.queries.submissions import is_pinned
from seatrial_common.records.ratings import Retired
from seatrial_common.telemetry import tracing
from seatrial_deployment_manager.aliases.lease import alias_lease
from seatrial_deployment_manager.lifecycle import Lifecycle
from seatrial_deployment_manager.ratings.imports import is_under_way
from seatrial_deployment_manager.ratings.notices import renew_notices
from seatrial_deployment_manager.ratings.retirement import rests_on_ratings, retirements

log = structlog.get_logger()

RETIRED = Counter("seatrial_retirements", "Models that a rule has deactivated, or in a dry run would have.", ["code"])

Leaving = list[tuple[StatusChanged, Reason]]
"""The models for which a retirement rule holds, each with its reason."""


class Retirer:
    def __init__(self, bus: Bus, lifecycle: Lifecycle, judge: str | None, published: Iterable[Rating]) -> None:
        """`judge` is the submission that is never retired, and `published` has the notices that stand."""
        self._bus = bus
        self._lifecycle = lifecycle
        self._judge = judge
        self._notices = {each.submission_id: each.notice for each in published if each.notice}
        self._dry_run = False
        self._retired_runs: set[tuple[str, int, bool]] = set()
        """Each run that has been retired, with whether that was only a dry run."""

    @property
    def public_notices(self) -> dict[str, Notice]:
        """The notices to publish with the ratings. A dry run has none."""
        return {} if self._dry_run else self._notices

    async def review(
        self, deployed: list[StatusChanged], ratings: dict[str, Rating], rules: RetirementRules
    ) -> Leaving:
        """Apply the rules, and renew the notices. They begin anew when a dry run is turned on or off."""
        leaving = await self._leaving(deployed, ratings, rules)
        by_rating = [(model, reason) for model, reason in leaving if rests_on_ratings(reason, deployed, ratings)]
        standing = self._notices if rules.retire_dry_run == self._dry_run else {}
        self._notices = renew_notices(standing, by_rating, rules.retire_after, now())
        self._dry_run = rules.retire_dry_run
        return leaving

    async def retire_due(self, leaving: Leaving, ratings: dict[str, Rating], import_seq: int | None) -> None:
        """Retire each model that needs no notice, or whose notice has run out while no import is under way."""
        importing = bool(self._notices) and await self._is_importing(import_seq)
        waiting = {name for name, notice in self._notices.items() if importing or now() < notice.retires_at}
        for model, reason in leaving:
            retired = model.submission_id, model.run, self._dry_run
            if model.submission_id not in waiting and retired not in self._retired_runs:
                async with alias_lease(self._bus):
                    if model.submission_id in await held_by_aliases(self._bus):  # It has just been promoted.
                        return
                    await self._deactivate(model, reason, ratings.get(model.submission_id))
                self._retired_runs.add(retired)

    async def _is_importing(self, latest_seq: int | None) -> bool:
        """Return whether the unfinished import whose latest battle has that sequence is still under way."""
        stored = await feedback_at(self._bus, latest_seq) if latest_seq else None
        return is_under_way(stored.time if stored else None, now())

    async def _leaving(
        self, deployed: list[StatusChanged], ratings: dict[str, Rating], rules: RetirementRules
    ) -> Leaving:
        """Return the models for which a retirement rule holds. Pins and aliases are read only if there is one."""
        pinned = set(filter(None, [self._judge]))
        checked = set[str]()
        while True:
            leaving = list(retirements(deployed, ratings, rules, now(), pinned))
            if not (unchecked := {model.submission_id for model, _ in leaving} - checked):
                return leaving
            if not checked:
                pinned.update(await held_by_aliases(self._bus))
            checked |= unchecked
            pinned |= {each for each in unchecked if await is_pinned(self._bus, each)}

    async def _deactivate(self, model: StatusChanged, reason: Reason, rating: Rating | None) -> None:
        submission_id = model.submission_id
        status = await self._bus.last(StatusChanged, submission_id=model.submission_id)
        RETIRED.labels(reason.code).inc()
        with tracing.span("retire", status.headers if status else {}, submission_id=submission_id, run=model.run):
            if self._dry_run:
                log.warning("In a dry run; it would be retired", submission_id=submission_id, why=reason.message)
                return
            record = Retired(submission_id=submission_id, run=model.run, battles=rating.battles if rating else 0)
            await self._bus.put(record)
            await self._lifecycle.apply(
                submission_id, model.run, Trigger.DEACTIVATE, status.seq if status else 0, reason
            )
