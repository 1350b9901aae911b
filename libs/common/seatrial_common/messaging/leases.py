"""An expiring lease on NATS KV, for work that only one process may do at a time."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

import nats.errors
from nats.js.errors import KeyNotFoundError, KeyWrongLastSequenceError
from nats.js.kv import KeyValue

from seatrial_common.errors import OutageError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.cancellation import preserve_cancellation
from seatrial_common.messaging.streams import LEASE_BUCKET, LEASE_SECONDS


async def held_keys(bus: Bus, keys: str) -> AsyncGenerator[str, None]:
    """Yield the key of each held lease that matches `keys`, which may have wildcards."""
    seq = 0
    prefix = f"$KV.{LEASE_BUCKET}."
    while found := await bus.message_after(f"KV_{LEASE_BUCKET}", prefix + keys, seq):
        if found.data and found.subject:  # A released lease leaves an empty message.
            yield found.subject.removeprefix(prefix)
        seq = found.seq or 0


async def any_held(bus: Bus, keys: str) -> bool:
    """Return whether any lease that matches `keys`, which may have wildcards, is held."""
    async with aclosing(held_keys(bus, keys)) as found:
        return await anext(found, None) is not None


class Lease:
    """A lock that one process holds at a time. It expires `LEASE_SECONDS` after it was last renewed."""

    def __init__(self, bus: Bus, key: str) -> None:
        self._bus = bus
        self._key = key
        self._holder = uuid.uuid4().hex.encode()
        self._expiry: asyncio.Timeout | None = None

    async def try_acquire(self) -> bool:
        """Take the lease if it is free, or renew it if it is ours, and return whether we hold it."""

        async def claim() -> bool:
            bucket = await self._bucket()
            try:
                try:
                    entry = await bucket.get(self._key)
                except KeyNotFoundError:
                    await bucket.create(self._key, self._holder)
                    return True
                if entry.value != self._holder:
                    return False
                await bucket.update(self._key, self._holder, last=entry.revision)
            except KeyWrongLastSequenceError:
                return False
            return True

        return await self._bus.retry_during_outage(claim)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Keep renewing an acquired lease, and release it at the end. The body is interrupted if the lease expires."""
        clock = asyncio.get_running_loop().time
        expiry = self._expiry = asyncio.timeout(LEASE_SECONDS)

        async def renew() -> None:
            while True:
                await asyncio.sleep(LEASE_SECONDS / 4)
                asked = clock()
                if not await self.try_acquire() or expiry.expired():
                    return
                expiry.reschedule(asked + LEASE_SECONDS)

        renewal = asyncio.create_task(renew())
        try:
            async with expiry:
                yield
        except TimeoutError:
            if not expiry.expired():
                raise
            raise self._lost() from None
        finally:
            renewal.cancel()
            await self._release()

    @asynccontextmanager
    async def when_free(self, pause: float = 1) -> AsyncIterator[None]:
        """Try to take the lease every `pause` seconds until that succeeds, and then hold it."""
        while not await self.try_acquire():
            await asyncio.sleep(pause)
        async with self.held():
            yield

    def require_held(self) -> None:
        """Raise if the lease has run out. It is for work in a thread, which `held` cannot interrupt."""
        if self._expiry is None or time.monotonic() >= (self._expiry.when() or 0):
            raise self._lost()

    def _lost(self) -> OutageError:
        return OutageError("lease_lost", f"The lease {self._key} ran out.", "Check that NATS is up.")

    async def _release(self) -> None:
        with suppress(TimeoutError, nats.errors.Error), preserve_cancellation():  # It expires by itself.
            async with asyncio.timeout(1):
                bucket = await self._bucket()
                entry = await bucket.get(self._key)
                if entry.value == self._holder:
                    await bucket.delete(self._key, last=entry.revision)

    async def _bucket(self) -> KeyValue:
        return await self._bus.js.key_value(LEASE_BUCKET)
