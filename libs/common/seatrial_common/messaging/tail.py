"""Follows a stream for a view that keeps its own position."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from nats.js.api import ConsumerConfig, DeliverPolicy

from seatrial_common.messaging.bus import Bus, is_unavailable
from seatrial_common.messaging.reader import Batch as Batch
from seatrial_common.messaging.reader import Entry as Entry
from seatrial_common.messaging.reader import read_in_order


async def tail(bus: Bus, stream: str, subject: str | None, after: int) -> AsyncGenerator[Batch]:
    """Yield the messages past a sequence, for ever. After an outage or a gap it goes on from the last one yielded."""
    while True:
        start = ConsumerConfig(
            filter_subject=subject, deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=after + 1
        )
        try:
            async with aclosing(read_in_order(bus.js, stream, start)) as batches:
                async for batch in batches:
                    after = batch.entries[-1].seq if batch.entries else after
                    yield batch
        except Exception as error:
            if not is_unavailable(error):
                raise
        await asyncio.sleep(0.25)
        await bus.end_of(stream)  # Waits out an outage, or raises if this bus has an outage timeout.
