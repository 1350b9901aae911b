"""Receives a durable's messages through FastStream: one for each free slot, with heartbeats, acknowledged last.

The subscriber is asked for each message with `get_one`, and has no registered handler. With one, FastStream would pull
without regard to the slots, and on shutdown would neither wait for a handler's clean-up nor hand its message back.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import nats.errors
from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub
from faststream.nats.message import NatsMessage
from faststream.security import BaseSecurity, SASLPlaintext

from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.cancellation import preserve_cancellation
from seatrial_common.messaging.connection import connection_options, credentials, log_connection_error
from seatrial_common.messaging.slots import Slots
from seatrial_common.messaging.subscriptions import Delivery, Handler, RetryAfter

_FLUSH_SECONDS = 2
_PULL_SECONDS = 5
_PAUSE_SECONDS = 0.25
"""After an empty pull. nats-py gives up just before the server's notice that the pull has expired, and would take that
notice for the end of the next pull. Two would then be open, and a message could come for which there is no slot."""


@asynccontextmanager
async def connect_broker(bus: Bus) -> AsyncIterator[NatsBroker]:
    """Connect a FastStream broker to the bus's servers. It has a connection of its own."""
    user, password, tls = credentials(bus.settings)
    broker = NatsBroker(
        **connection_options(bus.settings, bus.source),
        security=SASLPlaintext(user, password or "", tls) if user else BaseSecurity(tls),
        error_cb=log_connection_error,
        logger=None,
    )
    with preserve_cancellation():
        connection = await broker.connect()
    try:
        yield broker
    finally:
        # Until the server has read that our pulls are withdrawn, it may send them a message, which is then held up
        # for the whole of `ack_wait`.
        if connection.is_connected:
            with suppress(OSError, nats.errors.Error):
                await connection.flush(_FLUSH_SECONDS)
        with suppress(OSError, nats.errors.Error):  # `broker.stop` would drain, which fails while the server is away.
            await connection.close()


class Receiver:
    """Pulls the messages of one durable, and runs a handler on each."""

    def __init__(self, durable: str, handle: Handler, slots: Slots, ack_wait: float) -> None:
        self._durable = durable
        self._handle = handle
        self._slots = slots
        self._ack_wait = ack_wait
        self._in_flight: dict[int, NatsMessage] = {}
        """The messages that are being handled, by their sequence in the stream."""

    async def run(self, broker: NatsBroker, stream: str, subject: str) -> None:
        """Run until cancelled. Then cancel the handlers, wait for them, and hand their messages back."""
        subscriber = broker.subscriber(
            subject,
            stream=JStream(stream, declare=False),
            durable=self._durable,
            pull_sub=PullSub(batch_size=1),
            ack_policy=AckPolicy.MANUAL,
        )
        await subscriber.start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send_heartbeats())
            try:
                while True:
                    await self._slots.wait_until_free()
                    message = None
                    with suppress(nats.errors.Error), preserve_cancellation():
                        message = await subscriber.get_one(timeout=_PULL_SECONDS)
                    await (self._dispatch(message, tasks) if message else asyncio.sleep(_PAUSE_SECONDS))
            finally:
                # Before the handlers are cancelled, or our own open pull would take their messages straight back.
                with suppress(nats.errors.Error):
                    await subscriber.stop()

    async def _dispatch(self, message: NatsMessage, tasks: asyncio.TaskGroup) -> None:
        raw = message.raw_message
        seq, count = raw.metadata.sequence.stream, raw.metadata.num_delivered
        if seq in self._in_flight:
            return  # It was redelivered after an outage, while a slot here still works on it.
        if not self._slots.free:  # A durable that shares the slots was quicker.
            with suppress(nats.errors.Error), preserve_cancellation():
                await message.nack()
            return
        self._in_flight[seq] = message
        # The body stays bytes, since one that cannot be parsed must still reach its handler for an answer.
        delivery = Delivery(raw.subject, raw.data, seq, message.headers, repeated=count > 1, number=count)
        self._slots.occupy(tasks.create_task(self._handle_and_acknowledge(delivery)))

    async def _handle_and_acknowledge(self, delivery: Delivery) -> None:
        retry: RetryAfter | None = RetryAfter(0)
        try:
            retry = await self._handle(delivery)
        finally:
            message = self._in_flight.pop(delivery.seq)
            with suppress(nats.errors.Error):  # A lost ack or nak only costs a redelivery.
                await (message.nack(retry.seconds) if retry else message.ack())

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(self._ack_wait / 4)
            for message in list(self._in_flight.values()):
                with suppress(nats.errors.Error), preserve_cancellation():
                    await message.in_progress()  # FastStream sends none for a message that has been settled since.
