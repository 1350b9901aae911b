"""Handles `submission.created`: validates the submission, gives it an id, and stores its first status.

The receipt is stored first and fixes the id, so everything after it can safely be repeated.
"""

import asyncio
import uuid
from typing import Any

import structlog

from seatrial_common.contract.base import now
from seatrial_common.contract.blends import Blend, BlendCreated
from seatrial_common.contract.events import Reason, Receipt, Rejected, StatusChanged
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Delivery
from seatrial_common.queries.flow import flow_to_pin
from seatrial_common.queries.policy import with_policy
from seatrial_common.telemetry import tracing
from seatrial_deployment_manager.duplicates import describe_difference
from seatrial_deployment_manager.references import check_members, check_provider
from seatrial_deployment_manager.registry import Registry
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_deployment_manager.validation import CreatedMessage

log = structlog.get_logger()


class Intake:
    def __init__(self, bus: Bus, settings: ManagerSettings) -> None:
        self._bus = bus
        self._settings = settings
        self._registry = Registry(bus)

    async def handle(self, delivery: Delivery) -> None:
        settings, earlier = await asyncio.gather(
            with_policy(self._bus, self._settings), self._bus.last(Receipt, seq=delivery.seq)
        )
        message = CreatedMessage.parse(delivery.data, settings)
        with tracing.span("intake", {**message.trace_context, **(earlier or delivery).headers}) as span:
            receipt = (earlier or await self._bus.append_once(await self._decide_receipt(message, delivery.seq))).event
            if receipt.reason and receipt.verdict == "rejected":
                await self._reject(message, delivery.seq, receipt.reason)
            elif receipt.submission_id and receipt.verdict == "accepted":
                span.set_attribute("seatrial.submission_id", tracing.digest(receipt.submission_id))
                if not (earlier and await self._bus.get(StatusChanged, submission_id=receipt.submission_id)):
                    # The receipt has decided, whatever the settings have become since.
                    await self._accept(CreatedMessage.parse(delivery.data, None), delivery.seq, receipt.submission_id)

    async def give_up(self, delivery: Delivery, reason: Reason) -> None:
        """Reject a message that is being set aside, or fail its submission if a receipt has already accepted it."""
        receipt = (await self._bus.append_once(Receipt(seq=delivery.seq, verdict="rejected", reason=reason))).event
        message = CreatedMessage.unparsed(delivery.data)
        if receipt.verdict == "rejected":
            await self._reject(message, delivery.seq, receipt.reason or reason)
        elif receipt.submission_id and receipt.verdict == "accepted":
            await self._fail(message, delivery.seq, receipt.submission_id, reason)

    async def _decide_receipt(self, message: CreatedMessage, seq: int) -> Receipt:
        try:
            created = message.valid()
            if first := await self._registry.first_with_request_id(created):
                difference = await describe_difference(self._bus, created, first)
                return Receipt(seq=seq, verdict="duplicate", submission_id=first, reason=difference)
            if isinstance(created, BlendCreated):
                await check_members(self._bus, created)
            else:
                await check_provider(self._bus, created)
        except InvalidInputError as faults:
            return Receipt(seq=seq, verdict="rejected", reason=_invalid(faults))
        except SubmissionError as refusal:
            return Receipt(seq=seq, verdict="rejected", reason=refusal.reason())
        return Receipt(seq=seq, verdict="accepted", submission_id=await self._registry.next_id(created), run=1)

    async def _reject(self, message: CreatedMessage, seq: int, reason: Reason) -> None:
        rejected = Rejected(request_id=message.text("request_id"), created_seq=seq, reason=reason)
        await self._bus.append_if_newer(rejected, lambda each: each.created_seq)
        tracing.mark_failed(reason.code)
        log.info("Submission rejected", created_seq=seq, why=reason.message)

    async def _accept(self, message: CreatedMessage, seq: int, submission_id: str) -> None:
        """Store an accepted submission's records and its first status."""
        if isinstance(created := message.parsed, InvalidInputError):  # It was valid when its receipt was stored.
            return await self._fail(message, seq, submission_id, _invalid(created))
        draft: Submission | Blend
        if isinstance(created, BlendCreated):
            draft = Blend(**vars(created), submission_id=submission_id, created_seq=seq, time=now())
        else:
            draft = created.accepted(submission_id, uuid.uuid4().hex[:12], self._settings.hardware, seq)
        flow_seq, *_ = await asyncio.gather(
            flow_to_pin(self._bus), self._registry.record(draft), self._bus.append_once(draft)
        )
        fields = {"model_repo": None, **draft.model_dump(include=set(StatusChanged.model_fields) - {"time"})}
        log.info("Submission accepted", submission_id=submission_id, run=1, model_repo=fields["model_repo"])
        status = Status.PENDING if draft.kind == "model" else Status.DEPLOYED
        # The status comes last, so whoever sees it finds the other records too.
        return await self._store_first_status(seq, **fields, status=status, flow_seq=flow_seq)

    async def _fail(self, message: CreatedMessage, seq: int, submission_id: str, reason: Reason) -> None:
        """Store an accepted submission that cannot start as failed. Its id is listed, and is never given again."""
        known_fields = {
            field: message.text(field) for field in ("request_id", "model_repo", "model_name", "developer_uid")
        }
        await self._registry.reserve(submission_id, seq, known_fields["developer_uid"])
        log.error("The submission could not be started", submission_id=submission_id, run=1, why=reason.message)
        kind = "model" if known_fields["model_repo"] or message.text("provider") else "blend"
        await self._store_first_status(
            seq, **known_fields, submission_id=submission_id, kind=kind, status=Status.FAILED, reason=reason
        )

    async def _store_first_status(self, seq: int, **fields: Any) -> None:
        first = StatusChanged(**fields, run=1, previous=None, trace_id=tracing.trace_id(), cause_seq=seq)
        await self._bus.append_once(first)


def _invalid(faults: InvalidInputError) -> Reason:
    return SubmissionError(
        "invalid_submission", str(faults), "Correct the fields that the message names, and submit again."
    ).reason()
