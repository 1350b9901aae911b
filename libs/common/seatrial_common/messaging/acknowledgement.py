"""The middleware that holds a pull's messages: each gets a slot, heartbeats while it is handled, and its ack last."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import nats.errors
from faststream import BaseMiddleware, StreamMessage
from nats.aio.msg import Msg

from seatrial_common.messaging.cancellation import preserve_cancellation
from seatrial_common.messaging.inbox import place_of
from seatrial_common.messaging.slots import Slots
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter

CallNext = Callable[[StreamMessage[Msg]], Awaitable[RetryAfter | None]]


class InFlight:
    """The messages of one durable that this process is handling."""

    def __init__(self, slots: Slots, ack_wait: float) -> None:
        self._slots = slots
        self._ack_wait = ack_wait
        self._held: dict[int, Msg] = {}
        self._handlers: set[asyncio.Task[None]] = set()

    def middleware(self, message: Any, /, *, context: Any) -> BaseMiddleware:
        return _Acknowledgement(message, context, self)

    async def start(self, call_next: CallNext, message: Msg) -> None:
        """The handler gets a task of its own, so that the subscriber can pull for the other slots."""
        if (seq := place_of(message)[0]) in self._held:
            return  # Redelivered after an outage, while a slot here still works on it.
        if not self._slots.free:  # A durable that shares the slots was quicker.
            with suppress(nats.errors.Error), preserve_cancellation():
                await message.nak()
            return
        self._held[seq] = message
        handler = asyncio.create_task(self._settle(call_next, message, seq))
        self._slots.fill(handler)
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)

    async def keep_alive(self) -> None:
        """Sends heartbeats until cancelled, and then has the handlers hand their messages back."""
        try:
            while True:
                await asyncio.sleep(self._ack_wait / 4)
                for seq, message in list(self._held.items()):
                    with suppress(nats.errors.Error), preserve_cancellation():
                        if seq in self._held:  # A heartbeat after a nak would undo its delay.
                            await message.in_progress()
        finally:
            for handler in self._handlers:
                handler.cancel()
            await asyncio.gather(*self._handlers, return_exceptions=True)

    async def _settle(self, call_next: CallNext, message: Msg, seq: int) -> None:
        retry: RetryAfter | None = RetryAfter(0)
        try:
            retry = await call_next(_alone(message, seq))
        finally:
            del self._held[seq]
            with suppress(nats.errors.Error):  # A lost ack or nak only costs a redelivery.
                await (message.nak(retry.seconds) if retry else message.ack())


class _Acknowledgement(BaseMiddleware):
    def __init__(self, message: Any, context: Any, in_flight: InFlight) -> None:
        super().__init__(message, context=context)
        self._in_flight = in_flight

    async def consume_scope(self, call_next: CallNext, msg: StreamMessage[list[Msg]]) -> None:
        for message in msg.raw_message:
            await self._in_flight.start(call_next, message)


def _alone(message: Msg, seq: int) -> StreamMessage[Msg]:
    single = StreamMessage(message, message.data, correlation_id=str(seq))
    single.set_decoder(_decode)
    return single


async def _decode(message: StreamMessage[Msg]) -> Delivery:
    """The body stays bytes, whatever its headers say: one that fails to parse must reach its handler, for an answer."""
    raw = message.raw_message
    seq, _, _, deliveries = place_of(raw)
    return Delivery(raw.subject, raw.data, seq, raw.headers or {}, deliveries > 1, deliveries)
