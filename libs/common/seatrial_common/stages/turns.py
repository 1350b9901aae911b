"""How stages share the cores of one machine. With `take_turns` off, none of this waits.

Work that a deployment waits for goes first. The long stages work in short units, and begin one only when all is quiet.
"""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from seatrial_common.contract.status import Status
from seatrial_common.messaging.leases import Lease, any_held
from seatrial_common.stages.run import Run

_TURN = "turn"
_MEASURING = "measuring"
_BUSY = "busy"


@asynccontextmanager
async def shared_turn(run: Run) -> AsyncIterator[None]:
    """For quantizing and loading, which may run beside each other."""
    async with AsyncExitStack() as held:

        async def unmeasured() -> bool:
            return not await any_held(run.bus, _MEASURING)

        if run.hardware.take_turns:
            await _take(run, held, f"{_BUSY}.{uuid.uuid4().hex}")
            await _until(run, unmeasured, 0.05)
        yield


@asynccontextmanager
async def check_turn(run: Run) -> AsyncIterator[None]:
    """For a check, which no other check may run beside."""
    async with AsyncExitStack() as held:
        if run.hardware.take_turns:
            if urgent := (await run.status()).status is Status.PENDING:
                await held.enter_async_context(shared_turn(run))
            await _until(run, lambda: _take(run, held, _TURN), 0.05 if urgent else 0.5)
        yield


@asynccontextmanager
async def exclusive_turn(run: Run) -> AsyncIterator[None]:
    """For one unit of a long stage, which nothing else may run beside."""
    async with AsyncExitStack() as held:

        async def claim() -> bool:
            # Like `shared_turn`, it raises its own flag before it looks for the other's, so both cannot go ahead.
            if not await any_held(run.bus, f"{_BUSY}.*") and await _take(run, held, _TURN):
                if await _take(run, held, _MEASURING) and not await any_held(run.bus, f"{_BUSY}.*"):
                    return True
                await held.aclose()
            return False

        if run.hardware.take_turns:
            await _until(run, claim, 0.5)
        yield


async def _take(run: Run, held: AsyncExitStack, key: str) -> bool:
    lease = Lease(run.bus, key)
    if acquired := await lease.try_acquire():
        await held.enter_async_context(lease.held())
    return acquired


async def _until(run: Run, ready: Callable[[], Awaitable[bool]], pause: float) -> None:
    if not await ready():
        async with run.waiting("turn", "Waiting for other work on this machine"):
            while not await ready():
                await asyncio.sleep(pause)
        await run.progress("Working")
