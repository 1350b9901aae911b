"""Handles the requests `promote`, `rollback` and `unalias`.

They arrive in the same ordered queue as teardowns, so a model cannot be torn down while it is being promoted.
"""

import structlog

from seatrial_common.contract.aliases import MAX_ALIASES, PREVIOUS, Alias, AliasRequested, Canary, PromotionRequested
from seatrial_common.contract.cloudevents import read_inbound
from seatrial_common.contract.events import Reason, Receipt, StatusChanged
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Delivery
from seatrial_common.queries.aliases import unknown_alias, with_members
from seatrial_common.queries.health import ask_to_wake, health_of
from seatrial_common.records.indexes import AliasNames
from seatrial_common.telemetry import tracing
from seatrial_deployment_manager.aliases import moves
from seatrial_deployment_manager.aliases.backtest_gate import require_backtest
from seatrial_deployment_manager.aliases.canaries import thumb_counts
from seatrial_deployment_manager.aliases.fallbacks import with_checked_fallbacks
from seatrial_deployment_manager.aliases.lease import alias_lease
from seatrial_deployment_manager.aliases.readiness import require_in_service, require_promotable
from seatrial_deployment_manager.aliases.staleness import is_still_wanted
from seatrial_deployment_manager.settings import ManagerSettings

log = structlog.get_logger()


class AliasRequests:
    def __init__(self, bus: Bus, settings: ManagerSettings) -> None:
        self._bus = bus
        self._settings = settings

    async def handle(self, delivery: Delivery, action: str) -> None:
        """Apply one request, and store its receipt.

        The receipt is stored last, so a client that has it finds the alias moved. The alias records the sequence of
        the request, so a redelivery does not move it twice.
        """
        if await self._bus.exists(Receipt, seq=delivery.seq):
            return
        try:
            kind = PromotionRequested if action == "promote" else AliasRequested
            request = parse(kind, read_inbound(delivery.data).body)
            with tracing.span(f"request {action}", delivery.headers):
                alias = await self._apply(action, request, delivery.seq)
            receipt = Receipt(seq=delivery.seq, verdict="accepted", submission_id=alias.submission_id)
        except InvalidInputError as faults:
            reason = SubmissionError(
                "invalid_request", str(faults), "Correct the fields that the message names."
            ).reason()
            receipt = Receipt(seq=delivery.seq, verdict="rejected", reason=reason)
        except SubmissionError as refusal:
            receipt = Receipt(seq=delivery.seq, verdict="rejected", reason=refusal.reason())
        await self._bus.append_once(receipt)

    async def _apply(self, action: str, request: AliasRequested, seq: int) -> Alias:
        async with alias_lease(self._bus):
            alias = await self._bus.get(Alias, name=request.alias) or _missing_alias(request.alias)
            if alias.cause_seq < seq and (after := await self._decide(action, request, alias, seq)):
                after = await with_checked_fallbacks(self._bus, self._settings, after)
                message = " ".join(filter(None, [after.reason.message, request.why]))
                reason = after.reason.model_copy(update={"message": message})
                alias = after.model_copy(update={"moved_by": request.moved_by, "cause_seq": seq, "reason": reason})
                await self._set_listed(alias.name, True)
                await self._bus.append_if_newer(alias, lambda each: each.revision)
                log.info(f"The alias {alias.name} has moved", submission_id=alias.submission_id, why=message)
            await self._set_listed(alias.name, alias.submission_id is not None)
        await self._wake_models(alias)
        return alias

    async def _decide(self, action: str, request: AliasRequested, alias: Alias, seq: int) -> Alias | None:
        """Return the alias as the request would leave it, or None if nothing would change."""
        if request.revision is not None and request.revision != alias.revision:
            history = self._bus.history(Alias, name=alias.name)
            since = [stored.event async for stored in history if stored.event.revision > request.revision]
            if not is_still_wanted(action, request, alias, since):
                return None
        if isinstance(request, PromotionRequested):
            after = await self._set_fallbacks(request, alias, await self._promote(request, alias, seq))
            return _set_recording(alias, _assign_developer(alias, after, request.developer_uid), request)
        if alias.submission_id is None:
            raise unknown_alias(alias.name)
        if action == "unalias":
            return moves.remove(alias, "removal_requested", f"It pointed to {alias.submission_id}.")
        if alias.canary:
            return moves.roll_back(alias, "rollback_requested", f"The trial of {alias.serving[1]} was ended.")
        if alias.previous is None:
            raise SubmissionError("no_previous", f"{alias.name} has nothing to roll back to.", "Promote another model.")
        await require_in_service(self._bus, alias.previous)
        return moves.roll_back(alias, "rollback_requested", f"Back from {alias.submission_id} to {alias.previous}.")

    async def _promote(self, request: PromotionRequested, alias: Alias, seq: int) -> Alias | None:
        if (submission_id := request.submission_id) is None:
            if alias.submission_id is None:
                raise unknown_alias(alias.name)
            return None
        if submission_id == alias.submission_id:
            if alias.canary is None or request.has_settings:
                return None
            return moves.roll_back(alias, "promotion_requested", f"The trial of {alias.serving[1]} was ended.")
        await require_promotable(self._bus, self._settings, submission_id, alias.submission_id, request.force)
        if not (request.force or request.shadow):
            await require_backtest(self._bus, alias, submission_id)
        if alias.submission_id is None and len((await self._bus.get(AliasNames) or AliasNames()).names) >= MAX_ALIASES:
            raise SubmissionError("too_many_aliases", f"There may be {MAX_ALIASES} aliases.", "Remove one.")
        how = ", by force" if request.force else ""
        ended = "".join(f" The trial of {each} was ended." for each in alias.serving[1:] if each != submission_id)
        if not (request.canary or request.shadow):
            message = f"{submission_id} gets all of its traffic{how}.{ended}"
            return moves.point_at(alias, submission_id, "promotion_requested", message)
        if alias.submission_id is None:
            message = f"{alias.name} is new, so there is nothing to compare {submission_id} with."
            raise SubmissionError("no_incumbent", message, "Promote it without a canary or a shadow.")
        plan = {
            "submission_id": submission_id,
            "steps": request.canary,
            "forced": request.force,
            **request.model_dump(include={"step_seconds", "step_requests"}),
        }
        if alias.canary and alias.canary.model_dump(include=set(plan)) == plan:
            return None
        thumbs = {each: await thumb_counts(self._bus, each) for each in (alias.submission_id, submission_id)}
        canary = Canary.model_validate({**plan, "trial": seq, "thumbs_before": thumbs})
        share = f"{canary.percent}% of its traffic" if canary.steps else "copies of its requests"
        return moves.set_canary(alias, canary, "promotion_requested", f"{submission_id} gets {share}{how}.{ended}")

    async def _set_fallbacks(self, request: PromotionRequested, before: Alias, after: Alias | None) -> Alias | None:
        """Add a change of the fallbacks to a move. Each new one must be a submission that could be promoted now."""
        fallbacks = request.fallbacks
        if fallbacks is None or fallbacks == before.fallbacks:
            return after
        for added in (each for each in fallbacks if each not in (PREVIOUS, *before.fallbacks)):
            if added == request.submission_id == (after or before).submission_id:
                raise InvalidInputError(f"fallbacks: {added} cannot be its own fallback")
            try:
                await require_promotable(self._bus, self._settings, added, before.submission_id, request.force)
            except SubmissionError as refusal:
                message = f"{added} cannot be a fallback. {refusal.message}"
                raise SubmissionError(refusal.code, message, refusal.remedy) from None
        how = ", by force" if request.force else ""
        message = f"It falls back to {', then '.join(fallbacks)}{how}." if fallbacks else "It does not fall back."
        return moves.with_settings(before, after, "fallbacks_set", message, fallbacks=fallbacks)

    async def _set_listed(self, name: str, exists: bool) -> None:
        """Add a name to the index of aliases, or remove it."""

        def decide(last: AliasNames | None) -> AliasNames | None:
            names = set(last.names if last else ())
            return None if (name in names) == exists else AliasNames(names=sorted(names ^ {name}))

        await self._bus.update(AliasNames, decide)

    async def _wake_models(self, alias: Alias) -> None:
        for submission_id in await with_members(self._bus, alias.serving):
            status = await self._bus.get(StatusChanged, submission_id=submission_id)
            if status and (health := await health_of(self._bus, status)) and health.needs_waking:
                await ask_to_wake(self._bus, health)


def _missing_alias(name: str) -> Alias:
    reason = Reason(code="unknown_alias", message="It does not exist.")
    return Alias(name=name, submission_id=None, action="removed", reason=reason, revision=0, cause_seq=0)


def _assign_developer(before: Alias, after: Alias | None, developer: str | None) -> Alias | None:
    """Add a change of the developer who may move the alias to a move. An empty name removes the developer."""
    if developer is None or (developer or None) == before.developer_uid:
        return after
    messages = [f"{developer} may move it." if developer else "Only an admin may move it."]
    if before.developer_uid:
        messages.append(f"{before.developer_uid} no longer may.")
    return moves.with_settings(before, after, "reassigned", " ".join(messages), developer_uid=developer or None)


def _set_recording(before: Alias, after: Alias | None, request: PromotionRequested) -> Alias | None:
    """Add a change of what is recorded, or of who may read it, to a move."""
    changes, messages = dict[str, object](), []
    if request.record not in (None, before.record):
        changes["record"] = request.record
        messages.append(f"It records {request.record}.")
    if request.readers not in (None, before.readers):
        changes["readers"] = request.readers
        messages.append(f"Its traffic may be read by {', '.join(['admins', *(request.readers or ())])}.")
    return moves.with_settings(before, after, "recording_set", " ".join(messages), **changes) if changes else after
