"""Answers `submission.created`. The receipt comes first and pins the id; all that follows can be repeated."""

import asyncio
import uuid
from typing import Any

import structlog

from seatrial_client.submissions import INTAKE as INTAKE
from seatrial_common.contract.base import now
from seatrial_common.contract.blends import Blend, BlendCreated
from seatrial_common.contract.events import Reason, Receipt, Rejected, StatusChanged
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.status import Status
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.broker import Delivery
from seatrial_common.messaging.bus import Bus
from seatrial_common.telemetry import tracing
from seatrial_deployment_manager.duplicates import how_it_differs
from seatrial_deployment_manager.registry import Registry
from seatrial_deployment_manager.settings import ManagerSettings
from seatrial_deployment_manager.validation import check_members, read_created, request_id_of, text_of, validate

log = structlog.get_logger()


class Intake:
    def __init__(self, bus: Bus, settings: ManagerSettings) -> None:
        self._bus = bus
        self._settings = settings
        self._registry = Registry(bus)

    async def handle(self, delivery: Delivery) -> None:
        earlier, judged = await asyncio.gather(self._bus.last(Receipt, seq=delivery.seq), self._judge(delivery))
        with tracing.span("intake", (earlier or delivery).headers) as span:
            receipt = (earlier or await self._bus.append_once(judged)).event
            if receipt.reason and receipt.verdict == "rejected":
                await self._reject(delivery, receipt.reason)
            elif receipt.submission_id and receipt.verdict == "accepted":
                span.set_attribute("seatrial.submission_id", receipt.submission_id)
                if not (earlier and await self._bus.get(StatusChanged, submission_id=receipt.submission_id)):
                    await self._accept(delivery, receipt.submission_id)

    async def give_up(self, delivery: Delivery, reason: Reason) -> None:
        """Rejects the message, or fails the submission if a receipt has already promised one."""
        receipt = (await self._bus.append_once(Receipt(seq=delivery.seq, verdict="rejected", reason=reason))).event
        if receipt.verdict == "rejected":
            await self._reject(delivery, receipt.reason or reason)
        elif receipt.submission_id and receipt.verdict == "accepted":
            await self._fail(delivery, receipt.submission_id, reason)

    async def _judge(self, delivery: Delivery) -> Receipt:
        try:
            created = validate(delivery.data, self._settings)
            first, given = await asyncio.gather(
                self._registry.first_with_request_id(created), self._registry.next_id(created)
            )
            if first:
                differs = await how_it_differs(self._bus, created, first)
                return Receipt(seq=delivery.seq, verdict="duplicate", submission_id=first, reason=differs)
            if isinstance(created, BlendCreated):
                await check_members(self._bus, created)
        except InvalidInputError as faults:
            return Receipt(seq=delivery.seq, verdict="rejected", reason=_invalid(faults))
        return Receipt(seq=delivery.seq, verdict="accepted", submission_id=given, run=1)

    async def _reject(self, delivery: Delivery, reason: Reason) -> None:
        rejected = Rejected(request_id=request_id_of(delivery.data), created_seq=delivery.seq, reason=reason)
        await self._bus.append_if_newer(rejected, lambda each: each.created_seq)
        tracing.mark_failed(reason.message)
        log.info("Submission rejected", created_seq=delivery.seq, why=reason.message)

    async def _accept(self, delivery: Delivery, submission_id: str) -> None:
        # The receipt has decided, so a change of settings since then must not reopen the question.
        try:
            created = read_created(delivery.data)
        except InvalidInputError as faults:  # The receipt is an earlier version's, which let more through.
            return await self._fail(delivery, submission_id, _invalid(faults))
        given = {**vars(created), "submission_id": submission_id, "created_seq": delivery.seq, "time": now()}
        draft: Submission | Blend
        if isinstance(created, BlendCreated):
            draft = Blend.model_validate(given)
        else:
            own = {"uid": uuid.uuid4().hex[:12], "hardware": created.hardware or self._settings.hardware}
            draft = Submission.model_validate(given | own)
        await asyncio.gather(self._registry.record(draft), self._bus.append_once(draft))
        facts = {"model_repo": None, **draft.model_dump(include=set(StatusChanged.model_fields) - {"time"})}
        log.info("Submission accepted", submission_id=submission_id, run=1, model_repo=facts["model_repo"])
        status = Status.PENDING if draft.kind == "model" else Status.DEPLOYED
        return await self._begin(delivery, **facts, status=status)  # Last, so that it vouches for the rest.

    async def _fail(self, delivery: Delivery, submission_id: str, reason: Reason) -> None:
        """For an id that no run can be started for. It is listed like any other, and is never given again."""
        told = {
            field: text_of(delivery.data, field)
            for field in ("request_id", "model_repo", "model_name", "developer_uid")
        }
        await self._registry.reserve(submission_id, delivery.seq, told["developer_uid"])
        log.error("The submission could not be started", submission_id=submission_id, run=1, why=reason.message)
        kind = "model" if told["model_repo"] else "blend"
        await self._begin(delivery, **told, submission_id=submission_id, kind=kind, status=Status.FAILED, reason=reason)

    async def _begin(self, delivery: Delivery, **facts: Any) -> None:
        first = StatusChanged(**facts, run=1, previous=None, trace_id=tracing.trace_id(), cause_seq=delivery.seq)
        await self._bus.append_once(first)


def _invalid(faults: InvalidInputError) -> Reason:
    return SubmissionError("invalid_submission", str(faults), "Correct each fault named, and submit again.").reason()
