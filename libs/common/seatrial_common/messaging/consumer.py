"""Runs subscriptions as a FastStream application: a durable and a pull subscriber for each.

FastStream's `max_workers` would prefetch a message that gets no heartbeats, and its default ack policy would
terminate one on any exception. So a middleware of ours gives out the slots, and acknowledges.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import structlog
from faststream import AckPolicy, FastStream
from faststream.nats import JStream, NatsRouter, PullSub
from nats.js.api import ConsumerConfig, DeliverPolicy
from nats.js.errors import NotFoundError

from seatrial_common.contract.base import Event
from seatrial_common.contract.control import DeadLetter
from seatrial_common.messaging.acknowledgement import InFlight
from seatrial_common.messaging.broker import Broker
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.dead_letters import FailurePolicy
from seatrial_common.messaging.slots import Slots
from seatrial_common.messaging.streams import declare_streams
from seatrial_common.messaging.subscriptions import Delivery, RetryAfter, Subscription, UnreadableError
from seatrial_common.records.control import Replay
from seatrial_common.settings import ServiceSettings
from seatrial_common.telemetry.metrics import HANDLER_ERRORS, QUEUE_LAG

log = structlog.get_logger()

_LAG_SECONDS = 15


async def consume(bus: Bus, consumers: Sequence["Consumer"], on_ready: Callable[[], None] = lambda: None) -> None:
    """Runs until cancelled, and then hands back the messages that it holds."""

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        for consumer in consumers:
            await consumer.declare()
        # It ends after the broker has stopped, or our own open pulls would take the handlers' messages straight back.
        async with asyncio.TaskGroup() as tasks:
            for consumer in consumers:
                tasks.create_task(consumer.maintain())
            yield

    broker = Broker(bus.client, [each.router() for each in consumers], {each.name: each.slots for each in consumers})
    app = FastStream(broker, lifespan=lifespan, logger=None)
    # Not `app.run`, which takes over the process's signals.
    async with app.lifespan_context(), app:
        on_ready()
        await asyncio.Future()


class Consumer:
    """One subscription's durable."""

    def __init__(
        self, bus: Bus, subscription: Subscription, settings: ServiceSettings, stream: str = Event.STREAM
    ) -> None:
        self.name = subscription.name
        self.slots = subscription.shared_slots or Slots(subscription.slots)
        self._bus = bus
        self._subscription = subscription
        self._settings = settings
        self._stream = stream
        self._in_flight = InFlight(self.slots, settings.ack_wait)
        # A dead letter names its message by its place in the main stream, so a request for a replay cannot become one.
        self._policy = FailurePolicy(bus, subscription, settings) if stream == Event.STREAM else None
        self._subjects = re.compile(re.escape(subscription.subject).replace(r"\*", "[^.]+").replace(">", ".+"))
        HANDLER_ERRORS.labels(self.name)  # A series that starts at 1 shows no increase.

    def router(self) -> NatsRouter:
        async def handle(delivery: Delivery) -> RetryAfter | None:
            return await self._answer(delivery)

        router = NatsRouter(middlewares=[self._in_flight.middleware])
        subscriber = router.subscriber(
            self._subscription.subject,
            stream=JStream(self._stream, declare=False),
            durable=self.name,
            pull_sub=PullSub(batch_size=1, timeout=None, batch=True),  # It passes on what a pull brings, at once.
            ack_policy=AckPolicy.MANUAL,
            no_reply=True,
        )
        subscriber(handle)
        return router

    async def declare(self) -> None:
        """Creates the durable, or brings an existing one's settings up to date."""
        js = self._bus.js
        config = ConsumerConfig(
            durable_name=self.name,
            filter_subject=self._subscription.subject,
            ack_wait=self._settings.ack_wait,
            max_ack_pending=1 if self._subscription.in_order else -1,
        )
        if after := self._subscription.after_seq:
            config = config.evolve(deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=after + 1)
            with suppress(NotFoundError):  # One that starts elsewhere is left over from a stage that was removed.
                found = await self._bus.retry_during_outage(lambda: js.consumer_info(self._stream, self.name))
                if found.config.opt_start_seq != config.opt_start_seq:
                    await self._bus.retry_during_outage(lambda: js.delete_consumer(self._stream, self.name))
        await self._bus.retry_during_outage(lambda: js.add_consumer(self._stream, config))

    async def maintain(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._in_flight.keep_alive())
            tasks.create_task(self._watch_lag())
            if self._policy:
                tasks.create_task(self._serve_replays(self._policy))

    async def _answer(self, delivery: Delivery) -> RetryAfter | None:
        if not self._subjects.fullmatch(delivery.subject):  # NATS 2.9 does this now and then after a failover.
            log.warning("Passed over another consumer's event", consumer=self.name, seq=delivery.seq)
            return None
        try:
            return await (self._policy or self._subscription).handle(delivery)
        except UnreadableError as error:
            log.error("Passed over an unreadable event", consumer=self.name, seq=delivery.seq, error=error)
            return None
        except Exception:
            log.exception("A message could not be settled; it will come again", consumer=self.name, seq=delivery.seq)
            return RetryAfter(self._settings.ack_wait)

    async def _serve_replays(self, policy: FailurePolicy) -> None:
        """Replays have a durable of their own, which is made only once something has been set aside."""
        while not any([await self._bus.exists(kind, consumer=self.name) for kind in (DeadLetter, Replay)]):
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAG_SECONDS):
                    await policy.has_set_aside.wait()
                policy.has_set_aside.clear()
        subject = Replay.at(consumer=self.name)
        replays = Subscription(f"{self.name}-replay", subject, policy.replay, shared_slots=self.slots)
        await consume(self._bus, [Consumer(self._bus, replays, self._settings, Replay.STREAM)])

    async def _watch_lag(self) -> None:
        js = self._bus.js
        while True:
            try:
                info = await self._bus.retry_during_outage(lambda: js.consumer_info(self._stream, self.name))
                QUEUE_LAG.labels(self.name).set(info.num_pending or 0)
            except NotFoundError:
                log.error("The consumer is gone; creating it again", consumer=self.name)
                await self._bus.retry_during_outage(lambda: declare_streams(js, self._settings.stream_replicas))
                await self.declare()
            await asyncio.sleep(_LAG_SECONDS)
