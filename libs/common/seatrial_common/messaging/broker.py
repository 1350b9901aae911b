"""A durable pull consumer with a pool of slots: one message a slot, heartbeats while it is held, the ack last."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress

import nats.errors
import structlog
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig
from nats.js.errors import NotFoundError

from seatrial_common.contract.base import Event
from seatrial_common.contract.control import DeadLetter, Replay
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.cancellation import preserve_cancellation
from seatrial_common.messaging.dead_letters import FailurePolicy
from seatrial_common.messaging.inbox import PULL_SECONDS, Inbox, has_run_out, place_of
from seatrial_common.messaging.slots import Slots
from seatrial_common.messaging.streams import declare_streams
from seatrial_common.messaging.subscriptions import Delivery as Delivery
from seatrial_common.messaging.subscriptions import Handler as Handler
from seatrial_common.messaging.subscriptions import RetryAfter as RetryAfter
from seatrial_common.messaging.subscriptions import Subscription as Subscription
from seatrial_common.messaging.subscriptions import UnreadableError as UnreadableError
from seatrial_common.settings import ServiceSettings
from seatrial_common.telemetry.metrics import HANDLER_ERRORS, QUEUE_LAG

log = structlog.get_logger()

_LAG_SECONDS = 15


class Consumer:
    def __init__(self, bus: Bus, reaction: Subscription, settings: ServiceSettings, stream: str = Event.STREAM) -> None:
        self._bus = bus
        self._reaction = reaction
        self._settings = settings
        self._stream = stream
        self._slots = reaction.shared_slots or Slots(reaction.slots)
        # A dead letter names its message by its place in the main stream, so a request for a replay cannot become one.
        self._policy = FailurePolicy(bus, reaction, settings) if stream == Event.STREAM else None
        self._subjects = re.compile(re.escape(reaction.subject).replace(r"\*", "[^.]+").replace(">", ".+"))
        self._held: dict[int, Msg] = {}
        HANDLER_ERRORS.labels(reaction.name)  # A series that starts at 1 shows no increase.

    async def declare(self) -> None:
        """Creates the durable, or brings an existing one's settings up to date."""
        config = ConsumerConfig(
            durable_name=self._reaction.name,
            filter_subject=self._reaction.subject,
            ack_wait=self._settings.ack_wait,
            max_ack_pending=1 if self._reaction.in_order else -1,
        )
        await self._bus.retry_during_outage(lambda: self._bus.js.add_consumer(self._stream, config))

    async def run(self) -> None:
        """Runs until cancelled, and then hands back the messages that it holds."""
        # The inbox closes before the slots nak, or our own open pull would take their messages straight back.
        async with (
            asyncio.TaskGroup() as tasks,
            Inbox(self._bus.client, self._stream, self._reaction.name).opened() as inbox,
        ):
            tasks.create_task(self._watch_lag())
            tasks.create_task(self._beat())
            if self._policy:
                tasks.create_task(self._serve_replays(self._policy))
            while True:
                await self._slots.wait_for_one()
                async for message in self._pull(inbox, self._slots.free):
                    if self._slots.free:
                        self._slots.fill(tasks.create_task(self._process(message)))
                    elif place_of(message)[0] not in self._held:  # A consumer that shares the slots was quicker.
                        with suppress(nats.errors.Error), preserve_cancellation():
                            await message.nak()

    async def _pull(self, inbox: Inbox, room: int) -> AsyncIterator[Msg]:
        """The messages of one request as they come, or else any that came too late for the request before."""
        client = self._bus.client
        if late := await inbox.take(room, 0):
            room = len(late)
        elif client.is_connected:
            with suppress(nats.errors.OutboundBufferLimitError):
                await inbox.ask(room)
        while room and (arrived := late or await inbox.take(room, PULL_SECONDS + 1 if client.is_connected else 0.25)):
            room -= len(arrived)
            for message in arrived:
                if message.reply:
                    yield message
                else:
                    room = 0
                    await asyncio.sleep(0 if has_run_out(message) else 0.5)

    async def _process(self, message: Msg) -> None:
        seq, _, _, deliveries = place_of(message)
        if seq in self._held:  # Redelivered after an outage, while a slot here still works on it.
            return
        self._held[seq] = message
        later: RetryAfter | None = RetryAfter(0)
        try:
            delivery = Delivery(message.subject, message.data, seq, message.headers or {}, deliveries > 1, deliveries)
            later = await self._answer(delivery)
        finally:
            del self._held[seq]
            with suppress(nats.errors.Error):  # A lost ack or nak only costs a redelivery.
                await (message.nak(later.seconds) if later else message.ack())

    async def _answer(self, delivery: Delivery) -> RetryAfter | None:
        name = self._reaction.name
        if not self._subjects.fullmatch(delivery.subject):  # NATS 2.9 does this now and then after a failover.
            log.warning("Passed over another consumer's event", consumer=name, seq=delivery.seq)
            return None
        try:
            return await (self._policy or self._reaction).handle(delivery)
        except UnreadableError as error:
            log.error("Passed over an unreadable event", consumer=name, seq=delivery.seq, error=error)
            return None
        except Exception:
            log.exception("A message could not be settled; it will come again", consumer=name, seq=delivery.seq)
            return RetryAfter(self._settings.ack_wait)

    async def _serve_replays(self, policy: FailurePolicy) -> None:
        """Replays have a durable of their own, which is made only once something has been set aside."""
        name = self._reaction.name
        while not any([await self._bus.exists(kind, consumer=name) for kind in (DeadLetter, Replay)]):
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAG_SECONDS):
                    await policy.has_set_aside.wait()
                policy.has_set_aside.clear()
        reaction = Subscription(f"{name}-replay", Replay.at(consumer=name), policy.replay, shared_slots=self._slots)
        replays = Consumer(self._bus, reaction, self._settings, Replay.STREAM)
        await replays.declare()
        await replays.run()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._settings.ack_wait / 4)
            for seq, message in list(self._held.items()):
                with suppress(nats.errors.Error), preserve_cancellation():
                    if seq in self._held:  # A heartbeat after a nak would undo its delay.
                        await message.in_progress()

    async def _watch_lag(self) -> None:
        name = self._reaction.name
        while True:
            try:
                info = await self._bus.retry_during_outage(lambda: self._bus.js.consumer_info(self._stream, name))
                QUEUE_LAG.labels(name).set(info.num_pending or 0)
            except NotFoundError:
                log.error("The consumer is gone; creating it again", consumer=name)
                await self._bus.retry_during_outage(
                    lambda: declare_streams(self._bus.js, self._settings.stream_replicas)
                )
                await self.declare()
            await asyncio.sleep(_LAG_SECONDS)
