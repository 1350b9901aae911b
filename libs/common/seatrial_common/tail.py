"""Follows a stream in order and in batches, for a view that keeps its own place."""

import asyncio
import json
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import NamedTuple

import nats.errors
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from seatrial_common.bus import Bus

_BATCH = 5000
_PULL_SECONDS = 5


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
        name=uuid.uuid4().hex,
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
    arrived, stirred, reconnects = list[Msg](), asyncio.Event(), bus.client.stats["reconnects"]

    async def on_message(message: Msg) -> None:
        arrived.append(message)
        stirred.set()

    inbox = await bus.client.subscribe(bus.client.new_inbox(), cb=on_message)
    pull = json.dumps({"batch": _BATCH, "expires": _PULL_SECONDS * 10**9}).encode()
    delivered = owed = silences = 0
    try:
        while silences <= 2 * _PULL_SECONDS + 2 and bus.client.stats["reconnects"] == reconnects:
            if not owed:
                owed = _BATCH
                await bus.client.publish(f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{config.name}", pull, reply=inbox.subject)
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await stirred.wait()
            stirred.clear()
            messages, arrived[:], entries = arrived[:], [], []
            silences = 0 if messages else silences + 1
            for message in messages:
                if not message.reply:  # The server's notice. 408 says that the pull has run out.
                    if (message.headers or {}).get("Status") != "408":
                        return
                    owed = 0
                    continue
                # Parsed here, since `metadata` takes longer than all else that is done with a battle.
                tokens = message.reply.split(".")
                seq, count, _, pending = map(int, tokens[5:9] if len(tokens) == 9 else tokens[7:11])
                if count != (delivered := delivered + 1):
                    return
                owed = max(0, owed - 1)
                entries.append(Entry(seq, message.subject, message.data))
            if entries:
                yield Batch(entries, not pending)
    except nats.errors.OutboundBufferLimitError:
        return
    finally:
        with suppress(nats.errors.Error):
            await inbox.unsubscribe()
