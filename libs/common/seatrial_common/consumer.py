"""A durable pull consumer with a pool of slots: one message a slot, heartbeats while it is held, the ack last."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import nats.errors
import structlog
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import ConsumerConfig
from nats.js.errors import NotFoundError
from pydantic import ValidationError

from seatrial_common.bus import Bus
from seatrial_common.cancellation import keeping_cancellation
from seatrial_common.contract.base import E, Event
from seatrial_common.contract.inbound import describe
from seatrial_common.metrics import HANDLER_ERRORS, QUEUE_LAG
from seatrial_common.settings import ServiceSettings
from seatrial_common.streams import declare_streams

log = structlog.get_logger()

_PULL_SECONDS = 5
_LAG_SECONDS = 15


class UnreadableError(Exception):
    """A message that no redelivery will make sense of."""


@dataclass(frozen=True)
class Delivery:
    subject: str
    data: bytes
    seq: int
    headers: Mapping[str, str]

    def read(self, kind: type[E]) -> E:
        try:
            return kind.model_validate_json(self.data)
        except ValidationError as error:
            raise UnreadableError(describe(error)) from None


@dataclass(frozen=True)
class Later:
    """A handler's answer when it wants the message again after a while."""

    seconds: float


Handler = Callable[[Delivery], Awaitable[Later | None]]


@dataclass(frozen=True)
class Reaction:
    """What a service does with the messages on a subject."""

    name: str
    subject: str
    handle: Handler
    slots: int = 1
    in_order: bool = False
    """One message at a time over all replicas."""


class Consumer:
    def __init__(self, bus: Bus, reaction: Reaction, settings: ServiceSettings) -> None:
        self._bus = bus
        self._reaction = reaction
        self._settings = settings
        self._subjects = re.compile(re.escape(reaction.subject).replace(r"\*", "[^.]+").replace(">", ".+"))
        self._held: set[int] = set()
        HANDLER_ERRORS.labels(reaction.name)  # A series that starts at 1 shows no increase.

    async def declare(self) -> None:
        """Creates the durable, or brings an existing one's settings up to date."""
        config = ConsumerConfig(
            durable_name=self._reaction.name,
            filter_subject=self._reaction.subject,
            ack_wait=self._settings.ack_wait,
            max_ack_pending=1 if self._reaction.in_order else -1,
        )
        await self._bus.patiently(lambda: self._bus.js.add_consumer(Event.STREAM, config))

    async def run(self) -> None:
        """Runs until cancelled, and then hands back the messages that it holds."""
        free = asyncio.Semaphore(self._reaction.slots)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch_lag())
            inbox = await self._bus.client.subscribe(self._bus.client.new_inbox())
            try:
                while True:
                    await free.acquire()
                    message = await self._pull(inbox)
                    tasks.create_task(self._process(message)).add_done_callback(lambda _: free.release())
            finally:
                # Before the slots nak, or our own open pull would take their messages straight back.
                with suppress(nats.errors.Error):
                    await inbox.unsubscribe()

    async def _pull(self, inbox: Subscription) -> Msg:
        # nats-py's `fetch` takes any message with a `Status` header for a server's notice and drops it,
        # so one such submission would block intake for good. Only real messages have an ack subject.
        request = json.dumps({"batch": 1, "expires": _PULL_SECONDS * 10**9}).encode()
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{Event.STREAM}.{self._reaction.name}"
        while True:
            with suppress(TimeoutError, nats.errors.OutboundBufferLimitError), keeping_cancellation():
                if not inbox.pending_msgs and self._bus.client.is_connected:
                    await self._bus.client.publish(subject, request, reply=inbox.subject)
                message = await inbox.next_msg(timeout=_PULL_SECONDS + 1 if self._bus.client.is_connected else 0.25)
                if message.reply:
                    return message
                if (message.headers or {}).get("Status") != "408":
                    await asyncio.sleep(0.5)

    async def _process(self, message: Msg) -> None:
        seq = message.metadata.sequence.stream
        if seq in self._held:  # Redelivered after an outage, while a slot here still works on it.
            return
        self._held.add(seq)
        heartbeat = asyncio.create_task(self._beat(message))
        later: Later | None = Later(0)
        try:
            later = await self._answer(Delivery(message.subject, message.data, seq, message.headers or {}))
        finally:
            heartbeat.cancel()
            self._held.discard(seq)
            with suppress(nats.errors.Error):  # A lost ack or nak only costs a redelivery.
                await (message.nak(later.seconds) if later else message.ack())

    async def _answer(self, delivery: Delivery) -> Later | None:
        name = self._reaction.name
        if not self._subjects.fullmatch(delivery.subject):  # NATS 2.9 does this now and then after a failover.
            log.warning("Passed over another consumer's event", consumer=name, seq=delivery.seq)
            return None
        try:
            return await self._reaction.handle(delivery)
        except UnreadableError as error:
            HANDLER_ERRORS.labels(name).inc()
            log.error("Passed over an unreadable event", consumer=name, seq=delivery.seq, error=error)
            return None
        except Exception:
            HANDLER_ERRORS.labels(name).inc()
            log.exception("A handler failed; the event will come again", consumer=name, seq=delivery.seq)
            return Later(self._settings.ack_wait)

    async def _beat(self, message: Msg) -> None:
        while True:
            await asyncio.sleep(self._settings.ack_wait / 4)
            with suppress(nats.errors.Error), keeping_cancellation():
                await message.in_progress()

    async def _watch_lag(self) -> None:
        name = self._reaction.name
        while True:
            try:
                info = await self._bus.patiently(lambda: self._bus.js.consumer_info(Event.STREAM, name))
                QUEUE_LAG.labels(name).set(info.num_pending or 0)
            except NotFoundError:
                log.error("The consumer is gone; creating it again", consumer=name)
                await self._bus.patiently(lambda: declare_streams(self._bus.js, self._settings.stream_replicas))
                await self.declare()
            await asyncio.sleep(_LAG_SECONDS)
