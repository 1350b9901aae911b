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

_GATHER_SECONDS = 0.02
"""Under load, a request waits that long for all slots to be free, since messages cost less together."""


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
    of one request for the end of the next, so that two are open, and a message can come for which there is no slot.
    """

    def __init__(self, client: Client, inbox: Inbox, slots: Slots) -> None:
        self._client = client
        self._inbox = inbox
        self._slots = slots
        self._subscription = AsyncExitStack()
        self._owed = 0
        """Messages that the open request may still bring."""

    async def subscribe(self) -> None:
        await self._subscription.enter_async_context(self._inbox.opened())

    async def unsubscribe(self) -> None:
        await self._subscription.aclose()

    async def fetch(self, batch: int, timeout: float | None) -> list[Msg]:
        """At most one message for each free slot, whatever `batch` is. Empty if the request has ended."""
        with preserve_cancellation():
            arrived = [] if self._owed else await self._ask()
            arrived = arrived or await self._inbox.take(self._owed or 1, PULL_SECONDS + 1 if self._owed else 0.25)
        messages = [each for each in arrived if each.reply]
        self._owed = max(0, self._owed - len(messages)) if arrived and len(messages) == len(arrived) else 0
        if not (messages or all(map(has_run_out, arrived))):
            await asyncio.sleep(0.5)
        return messages

    async def _ask(self) -> list[Msg]:
        """Returns what came too late for the request before, and then asks for nothing."""
        await self._slots.wait_for_room(_GATHER_SECONDS if self._inbox.is_busy else 0)
        room = self._slots.free
        if not (late := await self._inbox.take(room, 0)) and self._client.is_connected:
            with suppress(nats.errors.OutboundBufferLimitError):
                await self._inbox.ask(room)
                self._owed = room
        return late
