"""Follows a stream in order and in batches, for a view that keeps its own place."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial

import nats.errors
from nats.js.api import DeliverPolicy

from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.inbox import Batch as Batch
from seatrial_common.messaging.inbox import Entry as Entry
from seatrial_common.messaging.inbox import InterruptedReadError, read_in_order, reader_config


async def tail(bus: Bus, stream: str, subject: str | None, after: int) -> AsyncGenerator[Batch]:
    """Never ends. After a gap, a restart or a silence it goes on from the last entry, with a new consumer."""
    while True:
        config = reader_config(subject, deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=after + 1)
        info = await bus.retry_during_outage(partial(bus.js.add_consumer, stream, config))
        if not info.num_pending:
            yield Batch([], True)
        with suppress(InterruptedReadError, nats.errors.OutboundBufferLimitError):
            async with aclosing(read_in_order(bus.client, stream, info.name)) as batches:
                async for batch in batches:
                    after = batch.entries[-1].seq if batch.entries else after
                    yield batch
        await asyncio.sleep(0.1)
