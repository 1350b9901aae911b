"""Answers `promote`, `rollback` and `unalias`. They come in the same queue as teardowns, so the two never cross."""

import structlog

from seatrial_common.contract.aliases import MAX_ALIASES, Alias, AliasRequested, Canary, PromotionRequested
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
from seatrial_deployment_manager.aliases.canaries import thumbs_of
from seatrial_deployment_manager.aliases.readiness import require_gates, require_in_service
from seatrial_deployment_manager.aliases.turn import alias_turn
from seatrial_deployment_manager.settings import ManagerSettings

log = structlog.get_logger()


class AliasRequests:
    def __init__(self, bus: Bus, settings: ManagerSettings) -> None:
        self._bus = bus
        self._settings = settings

    async def handle(self, delivery: Delivery, action: str) -> None:
        """The receipt comes last, so whoever has one finds the move made. The move itself records its request."""
        if await self._bus.exists(Receipt, seq=delivery.seq):
            return
        try:
            kind = PromotionRequested if action == "promote" else AliasRequested
            asked = parse(kind, read_inbound(delivery.data).body)
            with tracing.span(f"request {action}", delivery.headers):
                alias = await self._apply(action, asked, delivery.seq)
            receipt = Receipt(seq=delivery.seq, verdict="accepted", submission_id=alias.submission_id)
        except InvalidInputError as faults:
            reason = SubmissionError("invalid_request", str(faults), "Correct each fault named.").reason()
            receipt = Receipt(seq=delivery.seq, verdict="rejected", reason=reason)
        except SubmissionError as refusal:
            receipt = Receipt(seq=delivery.seq, verdict="rejected", reason=refusal.reason())
        await self._bus.append_once(receipt)

    async def _apply(self, action: str, asked: AliasRequested, seq: int) -> Alias:
        async with alias_turn(self._bus):
            alias = await self._bus.get(Alias, name=asked.alias) or _blank(asked.alias)
            if alias.cause_seq < seq and (after := await self._decide(action, asked, alias, seq)):
                said = " ".join(filter(None, [after.reason.message, asked.why]))
                reason = after.reason.model_copy(update={"message": said})
                alias = after.model_copy(update={"moved_by": asked.moved_by, "cause_seq": seq, "reason": reason})
                await self._list(alias.name, True)
                await self._bus.append_if_newer(alias, lambda each: each.revision)
                log.info(f"The alias {alias.name} has moved", submission_id=alias.submission_id, why=said)
            await self._list(alias.name, alias.submission_id is not None)
        await self._wake(alias)
        return alias

    async def _decide(self, action: str, asked: AliasRequested, alias: Alias, seq: int) -> Alias | None:
        """None if it stands as asked already."""
        if asked.revision not in (None, alias.revision):
            message = f"{alias.name} has moved since, and is at revision {alias.revision}. {alias.reason.message}"
            raise SubmissionError("stale_alias", message, "Look at it again.")
        if isinstance(asked, PromotionRequested):
            return _reassigned(alias, await self._promoted(asked, alias, seq), asked.developer_uid)
        if alias.submission_id is None:
            raise unknown_alias(alias.name)
        if action == "unalias":
            return moves.removed(alias, "removal_requested", f"It pointed to {alias.submission_id}.")
        if alias.canary:
            return moves.rolled_back(alias, "rollback_requested", f"The trial of {alias.serving[1]} was ended.")
        if alias.previous is None:
            raise SubmissionError("no_previous", f"{alias.name} has nothing to roll back to.", "Promote another model.")
        await require_in_service(self._bus, alias.previous)
        return moves.rolled_back(alias, "rollback_requested", f"Back from {alias.submission_id} to {alias.previous}.")

    async def _promoted(self, asked: PromotionRequested, alias: Alias, seq: int) -> Alias | None:
        named = asked.submission_id
        if named == alias.submission_id:
            message = f"The trial of {alias.serving[-1]} was ended."
            return moves.rolled_back(alias, "promotion_requested", message) if alias.canary else None
        await require_in_service(self._bus, named)
        await require_gates(self._bus, named, self._settings)
        if alias.submission_id is None and len((await self._names()).names) >= MAX_ALIASES:
            raise SubmissionError("too_many_aliases", f"There may be {MAX_ALIASES} aliases.", "Remove one.")
        if not (asked.canary or asked.shadow):
            return moves.pointed_at(alias, named, "promotion_requested", f"{named} gets all of its traffic.")
        if alias.submission_id is None:
            message = f"{alias.name} is new, so there is nothing to compare {named} with."
            raise SubmissionError("no_incumbent", message, "Promote it without a canary or a shadow.")
        plan = {
            "submission_id": named,
            "steps": asked.canary,
            **asked.model_dump(include={"step_seconds", "step_requests"}),
        }
        if alias.canary and alias.canary.model_dump(include=set(plan)) == plan:
            return None
        thumbs = {each: await thumbs_of(self._bus, each) for each in (alias.submission_id, named)}
        canary = Canary.model_validate({**plan, "trial": seq, "thumbs_before": thumbs})
        share = f"{canary.percent}% of its traffic" if canary.steps else "copies of its requests"
        return moves.with_canary(alias, canary, "promotion_requested", f"{named} gets {share}.")

    async def _names(self) -> AliasNames:
        return await self._bus.get(AliasNames) or AliasNames()

    async def _list(self, name: str, exists: bool) -> None:
        def decide(last: AliasNames | None) -> AliasNames | None:
            names = set(last.names if last else ())
            return None if (name in names) == exists else AliasNames(names=sorted(names ^ {name}))

        await self._bus.update(AliasNames, decide)

    async def _wake(self, alias: Alias) -> None:
        for named in await with_members(self._bus, alias.serving):
            status = await self._bus.get(StatusChanged, submission_id=named)
            if status and (health := await health_of(self._bus, status)) and health.needs_waking:
                await ask_to_wake(self._bus, health)


def _blank(name: str) -> Alias:
    reason = Reason(code="unknown_alias", message="It does not exist.")
    return Alias(name=name, submission_id=None, action="removed", reason=reason, revision=0, cause_seq=0)


def _reassigned(before: Alias, after: Alias | None, developer: str | None) -> Alias | None:
    if developer is None or (developer or None) == before.developer_uid:
        return after
    message = f"{developer} may move it." if developer else "Only an admin may move it."
    after = after or moves.moved(before, "reassigned", "promotion_requested", message)
    return after.model_copy(update={"developer_uid": developer or None})
