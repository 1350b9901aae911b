"""Reads a stream in order and in batches, through a temporary consumer that acknowledges nothing."""

import uuid
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import NamedTuple

import nats.errors
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.errors import APIError

from seatrial_common.messaging.cancellation import preserve_cancellation

_BATCH_SIZE = 2000
_FETCH_SECONDS = 2


class Entry(NamedTuple):
    seq: int
    subject: str
    data: bytes


class Batch(NamedTuple):
    entries: list[Entry]
    caught_up: bool
    """Whether the stream had nothing more when this batch was read."""


class InterruptedReadError(Exception):
    """A reader lost its consumer or missed a message, and must go on with a new consumer."""


async def read_in_order(js: JetStreamContext, stream: str, selection: ConsumerConfig) -> AsyncGenerator[Batch]:
    """Yield the messages that `selection` filters and starts at, and then new ones as they are stored.

    It never skips a message, and ends only by raising.
    """
    config = selection.evolve(
        name=uuid.uuid4().hex, ack_policy=AckPolicy.NONE, inactive_threshold=30, mem_storage=True, num_replicas=1
    )
    with preserve_cancellation():
        consumer = await js.add_consumer(stream, config)
        subscription = await js.pull_subscribe_bind(consumer.name, stream)
    pending = consumer.num_pending or 0
    received = 0
    try:
        if not pending:
            yield Batch([], caught_up=True)
        while True:
            entries, pending = await _fetch(subscription, received, pending)
            received += len(entries)
            yield Batch(entries, caught_up=not pending)
    except APIError as error:
        raise InterruptedReadError(f"the server answered {error}") from error
    finally:
        with suppress(nats.errors.Error), preserve_cancellation():
            await subscription.unsubscribe()


async def _fetch(
    subscription: JetStreamContext.PullSubscription, received: int, pending: int
) -> tuple[list[Entry], int]:
    """Return the next entries, which may be none, and how many are left after them."""
    try:
        with preserve_cancellation():
            # Asking for more than is pending would make the fetch wait for the rest.
            messages = await subscription.fetch(min(pending or 1, _BATCH_SIZE), _FETCH_SECONDS)
    except TimeoutError:
        with preserve_cancellation():
            consumer = await subscription.consumer_info()
        if consumer.delivered and consumer.delivered.consumer_seq > received:
            raise InterruptedReadError("the last message did not arrive") from None
        return [], consumer.num_pending or 0
    last = messages[-1].metadata
    if last.sequence.consumer != received + len(messages):
        raise InterruptedReadError("a message was lost on its way")
    return [Entry(each.metadata.sequence.stream, each.subject, each.data) for each in messages], last.num_pending
