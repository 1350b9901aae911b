"""Keeps one message from holding up a consumer: counts its handler's failures, sets it aside, and replays it."""

import asyncio
import time
from dataclasses import replace

import structlog

from seatrial_common.contract.base import Event
from seatrial_common.contract.control import DeadLetter
from seatrial_common.errors import FinalError, OutageError, as_seatrial_error
from seatrial_common.messaging.bus import Bus, is_outage
from seatrial_common.messaging.retries import backoff, classify
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter, Subscription
from seatrial_common.records.control import Replay
from seatrial_common.settings import ServiceSettings
from seatrial_common.telemetry.metrics import HANDLER_ERRORS

log = structlog.get_logger()

SET_ASIDE = "set_aside"
"""The code of the answer to such a message."""

_IN_ORDER_SECONDS = 20
"""An ordered consumer's handler takes milliseconds, unless NATS is away."""
_IN_ORDER_HASTE = 10
"""Its retries come that many times sooner, since everything waits behind them."""
_SUBJECT_SHOWN = 200


class Failures(Event):
    """JetStream's delivery count cannot stand in for these: waits, outages and restarts raise it too."""

    SUBJECT = "seatrial.attempts.{consumer}.{seq}"
    STREAM = "ATTEMPTS"

    consumer: str
    seq: int
    failures: int = 0
    """Only those in a row count, since some messages come round for as long as their run lives."""
    failed_delivery: int = 0
    unfinished: int = 0
    """Redeliveries that an ordered consumer began, and that came to no end."""


class FailurePolicy:
    """Calls a subscription's handler, and decides what becomes of a message that it fails on."""

    def __init__(self, bus: Bus, subscription: Subscription, settings: ServiceSettings) -> None:
        self._bus = bus
        self._subscription = subscription
        self._settings = settings
        self.has_set_aside = asyncio.Event()

    async def handle(self, delivery: Delivery) -> RetryAfter | None:
        try:
            return await self._call(delivery)
        except Exception as error:
            return await self._after_failure(delivery, error)

    async def replay(self, request: Delivery) -> RetryAfter | None:
        """Handles a dead letter's message again. If it still fails, it is set aside anew."""
        asked = request.read(Replay)
        letter = await self._bus.get(DeadLetter, consumer=self._subscription.name, seq=asked.seq)
        later = None
        if letter is None and (asked.discard or self._subscription.in_order or not request.repeated):
            return None
        if not asked.discard:
            original = replace(await self._original(asked.seq), repeated=True, number=request.number)
            try:
                later = await (self._publish_again(original) if self._subscription.in_order else self._call(original))
            except Exception as error:
                return await self._after_failure(original, error)
        if letter:
            await self._bus.forget(letter)
        return later

    async def _call(self, delivery: Delivery) -> RetryAfter | None:
        """On an ordered consumer, a handler that hangs or kills its process is as bad as one that raises."""
        if not self._subscription.in_order:
            return await self._subscription.handle(delivery)
        if delivery.repeated:
            record = await self._failures(delivery)
            if record.unfinished >= self._settings.max_crashes:
                raise RuntimeError(f"its handler died {record.unfinished} times")
            await self._bus.put(record.model_copy(update={"unfinished": record.unfinished + 1}))
        began = time.monotonic()
        try:
            async with asyncio.timeout(_IN_ORDER_SECONDS) as limit:
                return await self._subscription.handle(delivery)
        except TimeoutError:
            if not limit.expired():
                raise
            if self._bus.last_unavailable_at > began:
                raise OutageError("bus_unreachable", "NATS was away.", "Check NATS.") from None
            raise RuntimeError(f"its handler did not end within {_IN_ORDER_SECONDS} s") from None

    async def _after_failure(self, delivery: Delivery, error: Exception) -> RetryAfter | None:
        where = {"consumer": self._subscription.name, "seq": delivery.seq}
        record = await self._failures(delivery)
        in_a_row = record.failures if record.failed_delivery == delivery.number - 1 else 0
        outage = self._is_outage(error)
        failures = in_a_row + (not outage)
        hopeless = failures >= self._settings.max_attempts or record.unfinished >= self._settings.max_crashes
        if outage:
            log.warning("An outage interrupted a handler", error=as_seatrial_error(error).message, **where)
        else:
            HANDLER_ERRORS.labels(self._subscription.name).inc()
            log.error("A handler failed", exc_info=error, **where)
            if hopeless:
                await self._set_aside(delivery, error)
                await self._bus.forget(record)
                return None
        counted = {"failures": failures, "failed_delivery": delivery.number, "unfinished": 0}
        await self._bus.put(record.model_copy(update=counted))
        delay = self._settings.ack_wait if outage else backoff(failures, self._settings)
        return RetryAfter(delay / _IN_ORDER_HASTE if self._subscription.in_order else delay)

    async def _set_aside(self, delivery: Delivery, error: Exception) -> None:
        name = self._subscription.name
        why = as_seatrial_error(error).message
        letter = DeadLetter(
            consumer=name, seq=delivery.seq, message_subject=delivery.subject[:_SUBJECT_SHOWN], error=why
        )
        await self._bus.put(letter)
        self.has_set_aside.set()
        log.error("A message was set aside", consumer=name, seq=delivery.seq, error=why)
        if self._subscription.give_up:
            # The error itself may quote anything that the handler read, so it is for operators only.
            message = f"Seatrial kept failing on message {delivery.seq}, and has set it aside."
            remedy = "Ask an operator to see `seatrial dead-letters`."
            try:
                await self._subscription.give_up(delivery, FinalError(SET_ASIDE, message, remedy).reason())
            except Exception as second:
                if self._is_outage(second):
                    raise
                log.exception("It could not be answered either", consumer=name, seq=delivery.seq)

    async def _original(self, seq: int) -> Delivery:
        stored = await self._bus.retry_during_outage(lambda: self._bus.js.get_msg(Event.STREAM, seq))
        return Delivery(stored.subject or "", stored.data or b"", seq, stored.headers or {})

    async def _publish_again(self, original: Delivery) -> None:
        """Its receipt is written and its turn has passed, so it joins the queue as a new message."""
        headers = {"Nats-Msg-Id": f"replay-{original.seq}"}
        await self._bus.retry_during_outage(
            lambda: self._bus.js.publish(original.subject, original.data, headers=headers)
        )

    def _is_outage(self, error: Exception) -> bool:
        return is_outage(error) or isinstance(classify(error, self._settings), OutageError)

    async def _failures(self, delivery: Delivery) -> Failures:
        blank = Failures(consumer=self._subscription.name, seq=delivery.seq)
        return await self._bus.get(Failures, **vars(blank)) or blank
