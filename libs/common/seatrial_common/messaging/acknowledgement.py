"""The middleware that holds a message: a slot and heartbeats while it is handled, and the ack last."""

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
from seatrial_common.messaging.subscriptions import RetryAfter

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

    async def handle(self, call_next: CallNext, message: StreamMessage[Msg]) -> None:
        if (seq := place_of(message.raw_message)[0]) in self._held:
            return  # Redelivered after an outage, while a slot here still works on it.
        if not self._slots.free:  # A durable that shares the slots was quicker.
            with suppress(nats.errors.Error), preserve_cancellation():
                await message.nack()
            return
        self._held[seq] = message.raw_message
        # FastStream cancels through anyio, which would interrupt every await of a handler's clean-up, and its nak too.
        handler = asyncio.create_task(self._settle(call_next, message, seq))
        self._slots.fill(handler)
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)
        await asyncio.shield(handler)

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

    async def _settle(self, call_next: CallNext, message: StreamMessage[Msg], seq: int) -> None:
        retry: RetryAfter | None = RetryAfter(0)
        try:
            retry = await call_next(message)
        finally:
            del self._held[seq]
            with suppress(nats.errors.Error):  # A lost ack or nak only costs a redelivery.
                await (message.raw_message.nak(retry.seconds) if retry else message.raw_message.ack())


class _Acknowledgement(BaseMiddleware):
    def __init__(self, message: Any, context: Any, in_flight: InFlight) -> None:
        super().__init__(message, context=context)
        self._in_flight = in_flight

    async def consume_scope(self, call_next: CallNext, msg: StreamMessage[Msg]) -> None:
        await self._in_flight.handle(call_next, msg)
