"""Where the messages of a pull consumer arrive.

nats-py's `fetch` takes any message with a `Status` header for a server's notice and drops it, so one such submission
would block intake for good. Here a notice is known by having no ack subject.
"""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, Self

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig
from pydantic_core import to_json

from seatrial_common.messaging.cancellation import preserve_cancellation

PULL_SECONDS = 5
_BUSY_RATE = 30
_LINGER_SECONDS = 0.05
"""Above that many messages a second, one waits that long for company. Handled together, they cost a third less."""
_BATCH = 5000


class Entry(NamedTuple):
    seq: int
    subject: str
    data: bytes


class Batch(NamedTuple):
    entries: list[Entry]
    caught_up: bool


class InterruptedReadError(Exception):
    """A reader's consumer is lost, or has missed a message. The read must go on with a new one."""


class Inbox:
    def __init__(self, client: Client, stream: str, consumer: str) -> None:
        self._client = client
        self._subject = client.new_inbox()
        self._source = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self._arrived: list[Msg] = []
        self._stirred = asyncio.Event()
        self._times = deque[float](maxlen=_BUSY_RATE)
        self._asked = self._awaited = 0

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        subscription = await self._client.subscribe(f"{self._subject}.*", cb=self._receive)
        try:
            yield self
        finally:
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()

    @property
    def is_busy(self) -> bool:
        return len(self._times) == _BUSY_RATE and time.monotonic() - self._times[0] < 1

    async def ask(self, most: int) -> None:
        """The server sends up to that many as they come, or after `PULL_SECONDS` a notice that the time has run out."""
        self._asked += 1
        with preserve_cancellation():
            request = to_json({"batch": most, "expires": PULL_SECONDS * 10**9})
            await self._client.publish(self._source, request, reply=f"{self._subject}.{self._asked}")

    async def take(self, most: int, seconds: float) -> list[Msg]:
        """What has arrived. If nothing has, it waits that long."""
        if seconds:
            await self._wait_for(1, seconds)
            if self.is_busy:
                await self._wait_for(most, _LINGER_SECONDS)
        taken = self._arrived[:most]
        del self._arrived[:most]
        return taken

    async def _wait_for(self, count: int, seconds: float) -> None:
        if len(self._arrived) < count:
            self._awaited = count
            self._stirred.clear()
            alarm = asyncio.get_running_loop().call_later(seconds, self._stirred.set)
            try:
                await self._stirred.wait()
            finally:
                alarm.cancel()

    async def _receive(self, message: Msg) -> None:
        if message.reply or message.subject.endswith(f".{self._asked}"):  # Not the notice of a request that we gave up.
            self._arrived.append(message)
            self._times.append(time.monotonic())
            if len(self._arrived) >= self._awaited:
                self._stirred.set()


def reader_config(subject: str | None, **start: Any) -> ConsumerConfig:
    """A consumer for one reader, which the server drops soon after its last request."""
    return ConsumerConfig(
        name=uuid.uuid4().hex,
        filter_subject=subject,
        ack_policy=AckPolicy.NONE,
        inactive_threshold=30,
        mem_storage=True,
        num_replicas=1,
        **start,
    )


async def read_in_order(client: Client, stream: str, consumer: str) -> AsyncGenerator[Batch]:
    """All that such a consumer has, without a gap. It ends only by raising, after a gap, a restart or a silence."""
    reconnects = client.stats["reconnects"]
    delivered = 0
    owed = 0
    silences = 0
    async with Inbox(client, stream, consumer).opened() as inbox:
        while silences <= 2 * PULL_SECONDS + 2 and client.stats["reconnects"] == reconnects:
            if not owed:
                await inbox.ask(owed := _BATCH)
            messages = await inbox.take(owed, 0.5)
            entries = []
            silences = 0 if messages else silences + 1
            for message in messages:
                if not message.reply:
                    if not has_run_out(message):
                        raise InterruptedReadError(f"the server answered {message.headers}")
                    owed = 0
                    continue
                seq, count, pending, _ = place_of(message)
                if count != (delivered := delivered + 1):
                    raise InterruptedReadError("a message was lost on its way")
                owed = max(0, owed - 1)
                entries.append(Entry(seq, message.subject, message.data))
            if messages:
                yield Batch(entries, bool(entries) and not pending)
    raise InterruptedReadError("the server fell silent")


def has_run_out(notice: Msg) -> bool:
    """Any other notice means trouble."""
    return (notice.headers or {}).get("Status") == "408"


def place_of(message: Msg) -> tuple[int, int, int, int]:
    """Its sequences in the stream and the consumer, the messages behind it, its deliveries. `metadata` is slow."""
    tokens = message.reply.split(".")
    deliveries, seq, count, _, pending = map(int, tokens[4:9] if len(tokens) == 9 else tokens[6:11])
    return seq, count, pending, deliveries
