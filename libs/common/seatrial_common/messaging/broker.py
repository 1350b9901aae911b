"""FastStream's NATS broker, on the bus's own connection."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, cast

import nats.errors
from faststream.nats import NatsBroker, NatsRouter
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext

from seatrial_common.messaging.cancellation import preserve_cancellation
from seatrial_common.messaging.inbox import PULL_SECONDS, Inbox, has_run_out
from seatrial_common.messaging.slots import Slots


class Broker(NatsBroker):
    def __init__(self, client: Client, routers: Sequence[NatsRouter], slots: Mapping[str, Slots]) -> None:
        """`slots` has each durable's, by name."""
        super().__init__(routers=routers, logger=None, apply_types=False, graceful_timeout=None)
        self._client = client
        self._slots = slots

    async def stop(self, *error: Any, **named: Any) -> None:
        self._connection = None  # Or it would be drained, and the handlers have yet to hand their messages back.
        await super().stop(*error, **named)

    async def _connect(self) -> Client:
        self.config.connect(self._client)
        self.config.connection_state.connect(self._client, cast(JetStreamContext, _Pulls(self._client, self._slots)))
        return self._client


class _Pulls:
    """What a FastStream pull subscriber uses of nats-py's JetStream context."""

    def __init__(self, client: Client, slots: Mapping[str, Slots]) -> None:
        self._client = client
        self._slots = slots

    async def pull_subscribe(self, *, stream: str, durable: str, **_unused: object) -> "_Pull":
        pull = _Pull(self._client, Inbox(self._client, stream, durable), self._slots[durable])
        await pull.subscribe()
        return pull


class _Pull:
    """In place of nats-py's pull subscription, whose `fetch` cannot keep two guarantees.

    It drops a message that has a `Status` header, which would block an ordered consumer for good. And it takes the end
    of one request for the end of the next, so that a subscriber has two open, and a message waits behind a long one
    with no heartbeat.
    """

    def __init__(self, client: Client, inbox: Inbox, slots: Slots) -> None:
        self._client = client
        self._inbox = inbox
        self._slots = slots
        self._subscription = AsyncExitStack()

    async def subscribe(self) -> None:
        await self._subscription.enter_async_context(self._inbox.opened())

    async def unsubscribe(self) -> None:
        await self._subscription.aclose()

    async def fetch(self, batch: int, timeout: float) -> list[Msg]:
        """What one request brings, or else what came too late for the request before."""
        await self._slots.wait_for_one()
        if not (arrived := await self._inbox.take(batch, 0)):
            if connected := self._client.is_connected:
                with suppress(nats.errors.OutboundBufferLimitError, nats.errors.ConnectionClosedError):
                    await self._inbox.ask(batch)
            with preserve_cancellation():
                arrived = await self._inbox.take(batch, PULL_SECONDS + 1 if connected else 0.25)
        if any(not (each.reply or has_run_out(each)) for each in arrived):
            await asyncio.sleep(0.5)
        return [each for each in arrived if each.reply]
