"""Handles lifecycle requests, such as `deactivate`. The receipt is stored first, and fixes the run to act on."""

from seatrial_common.contract.aliases import ALIAS_ACTIONS
from seatrial_common.contract.cloudevents import read_inbound
from seatrial_common.contract.events import Pinned, Reason, Receipt, Requested, Rerun, StatusChanged
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.status import Trigger
from seatrial_common.contract.visibility import VISIBILITY_AFTER, VisibilityChanged
from seatrial_common.errors import SubmissionError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.subscriptions import Delivery
from seatrial_common.stages.announcements import announce_rerun
from seatrial_common.telemetry import tracing
from seatrial_deployment_manager.aliases.requests import AliasRequests
from seatrial_deployment_manager.lifecycle import Lifecycle
from seatrial_deployment_manager.request_checks import check_request


class Requests:
    def __init__(self, bus: Bus, lifecycle: Lifecycle, aliases: AliasRequests) -> None:
        self._aliases = aliases
        self._bus = bus
        self._lifecycle = lifecycle

    async def handle(self, delivery: Delivery) -> None:
        action = delivery.subject.removeprefix(Requested.at(action=""))
        if action in ALIAS_ACTIONS:
            await self._aliases.handle(delivery, action)
            return
        earlier = await self._bus.last(Receipt, seq=delivery.seq)
        receipt = (earlier or await self._bus.append_once(await self._decide_receipt(delivery, action))).event
        if receipt.verdict != "accepted" or not (receipt.submission_id and receipt.run):
            return
        # A redeploy begins a run, and with it a trace. The others belong to the trace of the run that they act on.
        status = await self._bus.last(StatusChanged, submission_id=receipt.submission_id)
        parent = status.headers if status and action != Trigger.REDEPLOY else delivery.headers
        with tracing.span(f"request {action}", parent, submission_id=receipt.submission_id):
            tracing.link(delivery.headers)
            if action == "rerun":
                request = parse(Requested, read_inbound(delivery.data).body)
                rerun = Rerun(
                    submission_id=receipt.submission_id,
                    run=receipt.run,
                    stage=request.stage or "",
                    take=delivery.seq,
                    suites=request.suites,
                )
                await self._bus.append_if_newer(rerun, lambda each: each.take)
                await announce_rerun(self._bus, rerun)
            elif action in ("pin", "unpin"):
                pin = Pinned(submission_id=receipt.submission_id, pinned=action == "pin", cause_seq=delivery.seq)
                await self._bus.append_if_newer(pin, lambda each: each.cause_seq)
            elif visibility := VISIBILITY_AFTER.get(action):
                change = VisibilityChanged(
                    submission_id=receipt.submission_id, visibility=visibility, cause_seq=delivery.seq
                )
                await self._bus.append_if_newer(change, lambda each: each.cause_seq)
            else:
                reason = Reason(code=f"{action}_requested", message=f"A client asked to {action} the submission.")
                await self._lifecycle.apply(receipt.submission_id, receipt.run, Trigger(action), delivery.seq, reason)

    async def give_up(self, delivery: Delivery, reason: Reason) -> None:
        await self._bus.append_once(Receipt(seq=delivery.seq, verdict="rejected", reason=reason))

    async def _decide_receipt(self, delivery: Delivery, action: str) -> Receipt:
        """Return the receipt that accepts or rejects a request."""
        submission_id = None
        try:
            request = parse(Requested, read_inbound(delivery.data).body)
            submission_id = request.submission_id
            run = await check_request(self._bus, action, request, delivery.seq)
            return Receipt(seq=delivery.seq, verdict="accepted", submission_id=submission_id, run=run)
        except InvalidInputError as faults:
            error = SubmissionError(
                "invalid_request", str(faults), "Correct the fields that the message names, and try again."
            )
        except SubmissionError as refusal:
            error = refusal
        return Receipt(seq=delivery.seq, verdict="rejected", submission_id=submission_id, reason=error.reason())
