"""Keeps one message from holding up a consumer: counts its handler's failures, sets it aside, and replays it."""

import asyncio
import time
from dataclasses import replace

import structlog

from seatrial_common.contract.base import Event
from seatrial_common.contract.control import DeadLetter
from seatrial_common.errors import FinalError, OutageError, as_seatrial_error
from seatrial_common.messaging.attempts import AttemptCounter
from seatrial_common.messaging.bus import Bus, is_outage
from seatrial_common.messaging.retries import backoff, classify
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter, Subscription
from seatrial_common.records.control import Replay
from seatrial_common.settings import ServiceSettings
from seatrial_common.telemetry.metrics import HANDLER_ERRORS

log = structlog.get_logger()

SET_ASIDE = "set_aside"
"""The error code with which a message that was set aside is answered."""

_IN_ORDER_SECONDS = 20
"""The time limit of an ordered consumer's handler, which takes milliseconds unless NATS is away."""
_IN_ORDER_SPEEDUP = 10
"""An ordered consumer's retries come that many times sooner, since everything waits behind them."""
_MAX_SUBJECT_LENGTH = 200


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
        """Handle a dead letter's message again. If it still fails, it is set aside anew."""
        asked = request.read(Replay)
        letter = await self._bus.get(DeadLetter, consumer=self._subscription.name, seq=asked.seq)
        later = None
        is_stale = letter is None and (asked.discard or self._subscription.in_order or not request.repeated)
        if is_stale and not asked.skipped:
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
        """Call the handler. On an ordered consumer, one that hangs or keeps killing its process raises here too."""
        if not self._subscription.in_order:
            return await self._subscription.handle(delivery)
        counter = self._counter(delivery)
        if delivery.repeated and (attempts := await counter.begin()).keeps_crashing:
            raise RuntimeError(f"its handler died {attempts.crashes} times")
        if retry := await self._call_with_time_limit(delivery):
            await counter.end()
        return retry

    async def _call_with_time_limit(self, delivery: Delivery) -> RetryAfter | None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(_IN_ORDER_SECONDS) as limit:
                return await self._subscription.handle(delivery)
        except TimeoutError:
            if not limit.expired():
                raise
            if self._bus.last_unavailable_at > began:
                raise OutageError("bus_unreachable", "NATS could not be reached.", "Check NATS.") from None
            raise RuntimeError(f"its handler did not end within {_IN_ORDER_SECONDS} s") from None

    async def _after_failure(self, delivery: Delivery, error: Exception) -> RetryAfter | None:
        """Count the error, and return when to try again, or None if the message has been set aside."""
        where = {"consumer": self._subscription.name, "seq": delivery.seq}
        counter = self._counter(delivery)
        outage = self._is_outage(error)
        attempts = await counter.handler_raised(counts=not outage)
        keeps_crashing = self._subscription.in_order and attempts.keeps_crashing
        if outage:
            log.warning("An outage interrupted a handler", error=as_seatrial_error(error).message, **where)
        else:
            HANDLER_ERRORS.labels(self._subscription.name).inc()
            log.error("A handler failed", exc_info=error, **where)
            if keeps_crashing or attempts.errors_in_a_row >= self._settings.max_attempts:
                await self._set_aside(delivery, error)
                await counter.reset()
                return None
        delay = self._settings.ack_wait if outage else backoff(attempts.errors_in_a_row, self._settings)
        return RetryAfter(delay / _IN_ORDER_SPEEDUP if self._subscription.in_order else delay)

    async def _set_aside(self, delivery: Delivery, error: Exception) -> None:
        """Store a dead letter for the message, and answer whoever waits for it."""
        name = self._subscription.name
        why = as_seatrial_error(error).message
        letter = DeadLetter(
            consumer=name, seq=delivery.seq, message_subject=delivery.subject[:_MAX_SUBJECT_LENGTH], error=why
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
        """Replay an ordered consumer's message as a new one, since it has a receipt and the queue has moved on."""
        headers = {"Nats-Msg-Id": f"replay-{original.seq}"}
        await self._bus.retry_during_outage(
            lambda: self._bus.js.publish(original.subject, original.data, headers=headers)
        )

    def _is_outage(self, error: Exception) -> bool:
        return is_outage(error) or isinstance(classify(error, self._settings), OutageError)

    def _counter(self, delivery: Delivery) -> AttemptCounter:
        return AttemptCounter(self._bus, self._subscription.name, delivery)
