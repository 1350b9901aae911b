"""Answers `submission.requested.<action>`. The receipt comes first and pins the run."""

import asyncio

from seatrial_common import tracing
from seatrial_common.bus import Bus
from seatrial_common.consumer import Delivery
from seatrial_common.contract.base import Event
from seatrial_common.contract.events import Reason, Receipt, Requested, StatusChanged
from seatrial_common.contract.inbound import InvalidInputError, load_object, parse
from seatrial_common.contract.status import Status, Trigger, decide
from seatrial_common.errors import SubmissionError
from seatrial_deployment_manager.intake import INTAKE
from seatrial_deployment_manager.lifecycle import Lifecycle

_ACTIONS = {trigger.value: trigger for trigger in (Trigger.DEACTIVATE, Trigger.TEARDOWN, Trigger.REDEPLOY)}


class Requests:
    def __init__(self, bus: Bus, lifecycle: Lifecycle) -> None:
        self._bus = bus
        self._lifecycle = lifecycle

    async def handle(self, delivery: Delivery) -> None:
        trigger = _ACTIONS.get(delivery.subject.removeprefix(Requested.at(action="")))
        receipt = (await self._bus.append_once(await self._judge(delivery, trigger))).event
        if receipt.verdict != "accepted" or not (trigger and receipt.submission_id and receipt.run):
            return
        # A redeploy begins a run, and with it a trace. The others belong to the trace of the run that they end.
        status = await self._bus.last(StatusChanged, submission_id=receipt.submission_id)
        parent = status.headers if status and trigger is not Trigger.REDEPLOY else delivery.headers
        with tracing.span(f"request {trigger}", parent, submission_id=receipt.submission_id):
            tracing.link(delivery.headers)
            reason = Reason(code=f"{trigger}_requested", message=f"A client asked to {trigger} the submission.")
            await self._lifecycle.apply(receipt.submission_id, receipt.run, trigger, delivery.seq, reason)

    async def _judge(self, delivery: Delivery, trigger: Trigger | None) -> Receipt:
        def refuse(code: str, message: str, remedy: str, submission_id: str | None = None) -> Receipt:
            reason = SubmissionError(code, message, remedy).reason()
            return Receipt(seq=delivery.seq, verdict="rejected", submission_id=submission_id, reason=reason)

        try:
            request = parse(Requested, load_object(delivery.data))
        except InvalidInputError as faults:
            return refuse("invalid_request", str(faults), "Correct each fault named, and ask again.")
        named = request.submission_id
        if trigger is None:
            return refuse("unknown_action", "This version has no such action.", f"Use {', '.join(_ACTIONS)}.", named)
        status = await self._status(named, delivery.seq)
        if status is None:
            return refuse("unknown_submission", f"No submission is named {named}.", "See `seatrial status`.", named)
        if request.run not in (None, status.run):
            return refuse("stale_run", f"{named} is on run {status.run}.", "Name that run, or none.", named)
        if decide(status.status, trigger) is None:
            allowed = " or ".join(each for each in Status if decide(each, trigger))
            remedy = f"Ask when it is {allowed}."
            return refuse("wrong_status", f"Cannot {trigger} {named}: it is {status.status}.", remedy, named)
        return Receipt(seq=delivery.seq, verdict="accepted", submission_id=named, run=status.run)

    async def _status(self, submission_id: str, asked_at: int) -> StatusChanged | None:
        """A client learns an id from its receipt, and may ask before intake has stored the first status."""
        while True:
            if status := await self._bus.get(StatusChanged, submission_id=submission_id):
                return status
            intake = await self._bus.patiently(lambda: self._bus.js.consumer_info(Event.STREAM, INTAKE))
            if not (intake.num_ack_pending and intake.delivered and intake.delivered.stream_seq < asked_at):
                return await self._bus.get(StatusChanged, submission_id=submission_id)
            await asyncio.sleep(0.02)
