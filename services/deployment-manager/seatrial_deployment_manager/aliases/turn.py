"""Aliases are moved, and models retired, one at a time over all replicas. So neither crosses the other."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease


@asynccontextmanager
async def alias_turn(bus: Bus) -> AsyncIterator[None]:
    lease = Lease(bus, "aliases")
    while not await lease.try_acquire():
        await asyncio.sleep(0.02)
    async with lease.held():
        yield
