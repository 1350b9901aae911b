"""Leases by which stages share the cores of one machine. With `take_turns` off, none of them waits.

Work that a deployment waits for goes first. The long stages work in short units, and begin one only when no other work
holds a lease.
"""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from seatrial_common.contract.status import Status
from seatrial_common.messaging.leases import Lease, any_held
from seatrial_common.stages.run import Run

_CHECK_KEY = "turn"
_MEASURING_KEY = "measuring"
_BUSY_KEY = "busy"


@asynccontextmanager
async def shared_lease(run: Run) -> AsyncIterator[None]:
    """Lease the cores for quantizing or loading, which may run beside each other but not beside a measurement."""
    async with AsyncExitStack() as held:

        async def is_not_measuring() -> bool:
            return not await any_held(run.bus, _MEASURING_KEY)

        if run.hardware.take_turns:
            await _try_lease(run, held, f"{_BUSY_KEY}.{uuid.uuid4().hex}")
            await _wait_until(run, is_not_measuring, 0.05)
        yield


@asynccontextmanager
async def check_lease(run: Run) -> AsyncIterator[None]:
    """Wait until no other check or measurement uses this machine's cores, and keep them out within the block."""
    async with AsyncExitStack() as held:
        if run.hardware.take_turns:
            if urgent := (await run.status()).status is Status.PENDING:
                await held.enter_async_context(shared_lease(run))
            await _wait_until(run, lambda: _try_lease(run, held, _CHECK_KEY), 0.05 if urgent else 0.5)
        yield


@asynccontextmanager
async def exclusive_lease(run: Run) -> AsyncIterator[None]:
    """Lease the cores for one unit of a measurement, which nothing else may run beside."""
    async with AsyncExitStack() as held:

        async def claim() -> bool:
            # Like `shared_lease`, it raises its own flag before it looks for the other's, so both cannot go ahead.
            if not await any_held(run.bus, f"{_BUSY_KEY}.*") and await _try_lease(run, held, _CHECK_KEY):
                if await _try_lease(run, held, _MEASURING_KEY) and not await any_held(run.bus, f"{_BUSY_KEY}.*"):
                    return True
                await held.aclose()
            return False

        if run.hardware.take_turns:
            await _wait_until(run, claim, 0.5)
        yield


async def _try_lease(run: Run, held: AsyncExitStack, key: str) -> bool:
    """Try to take a lease, and hold it until `held` is closed."""
    lease = Lease(run.bus, key)
    if acquired := await lease.try_acquire():
        await held.enter_async_context(lease.held())
    return acquired


async def _wait_until(run: Run, ready: Callable[[], Awaitable[bool]], pause: float) -> None:
    """Poll until `ready` returns true, and show meanwhile that the run waits."""
    if not await ready():
        async with run.waiting("turn", "Waiting for other work on this machine"):
            while not await ready():
                await asyncio.sleep(pause)
        await run.progress("Working")
