"""Follows a stream in order and in batches, for a view that keeps its own place."""

import asyncio
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import NamedTuple

import nats.errors
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from seatrial_common.bus import Bus
from seatrial_common.inbox import PULL_SECONDS, Inbox, has_run_out, place_of

_BATCH = 5000


class Entry(NamedTuple):
    seq: int
    subject: str
    data: bytes


class Batch(NamedTuple):
    entries: list[Entry]
    caught_up: bool


async def tail(bus: Bus, stream: str, subject: str | None, after: int) -> AsyncGenerator[Batch]:
    """Never ends. After a gap, a restart or a silence it goes on from the last entry, with a new consumer."""
    while True:
        async with aclosing(_until_trouble(bus, stream, subject, after)) as batches:
            async for batch in batches:
                after = batch.entries[-1].seq if batch.entries else after
                yield batch
        await asyncio.sleep(0.1)


async def _until_trouble(bus: Bus, stream: str, subject: str | None, after: int) -> AsyncGenerator[Batch]:
    config = ConsumerConfig(
        name=(name := uuid.uuid4().hex),
        filter_subject=subject,
        deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
        opt_start_seq=after + 1,
        ack_policy=AckPolicy.NONE,
        inactive_threshold=30,
        mem_storage=True,
        num_replicas=1,
    )
    if not (await bus.patiently(lambda: bus.js.add_consumer(stream, config))).num_pending:
        yield Batch([], True)
    reconnects, delivered, owed, silences = bus.client.stats["reconnects"], 0, 0, 0
    with suppress(nats.errors.OutboundBufferLimitError):
        async with Inbox(bus.client, stream, name).opened() as inbox:
            while silences <= 2 * PULL_SECONDS + 2 and bus.client.stats["reconnects"] == reconnects:
                if not owed:
                    await inbox.ask(owed := _BATCH)
                messages, entries = await inbox.take(owed, 0.5), []
                silences = 0 if messages else silences + 1
                for message in messages:
                    if not message.reply:
                        if not has_run_out(message):
                            return
                        owed = 0
                        continue
                    seq, count, pending, _ = place_of(message)
                    if count != (delivered := delivered + 1):
                        return
                    owed = max(0, owed - 1)
                    entries.append(Entry(seq, message.subject, message.data))
                if entries:
                    yield Batch(entries, not pending)
