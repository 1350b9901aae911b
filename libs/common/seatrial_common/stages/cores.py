"""Lets stages share the cores of one machine, by the rules in `claims`. With `take_turns` off, none of them waits.

Urgent work holds a lease for the length of a block. A measurement works in steps, and a step is cancelled and begun
again when work of a higher priority needs the cores.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Protocol, TypeVar

from seatrial_common.messaging.leases import Lease, held_keys
from seatrial_common.stages.claims import Claim, Kind, Priority, is_overdue
from seatrial_common.stages.run import Run

T = TypeVar("T")

_PREFIX = "cores."
_POLL_SECONDS = 0.2
_URGENT_POLL_SECONDS = 0.05
_SETTLE_SECONDS = 0.6
"""How long the cores must stay free before a waiting measurement takes them. Shorter gaps lie between two stages."""
_TIMING_DELAY_SECONDS = 10
"""A timing queues as if it had come this much later, so that the run's score and fidelity can run side by side."""


class StepRunner(Protocol):
    """Runs one step of a measurement. It may cancel `step` at any await, and then calls it again."""

    async def __call__(self, step: Callable[[], Awaitable[T]], /) -> T: ...


async def run_at_once(step: Callable[[], Awaitable[T]], /) -> T:
    """The `StepRunner` of a measurement that shares no cores."""
    return await step()


@asynccontextmanager
async def shared_lease(run: Run, wait: bool = True) -> AsyncIterator[None]:
    """Lease the cores for quantizing or loading, which may run beside each other and beside a check.

    Without `wait`, the block begins before measurements have given way, and a timing that it overlaps is repeated.
    """
    async with AsyncExitStack() as held:
        if run.hardware.take_turns:
            claimant = _Claimant(run, Kind.LOADING, Priority.URGENT, time.time())
            await (claimant.acquire(held) if wait else claimant.hold(held, is_running=True))
        yield


@asynccontextmanager
async def check_lease(run: Run) -> AsyncIterator[None]:
    """Have this machine's cores within the block. Measurements give way to it, and other checks take turns with it."""
    async with AsyncExitStack() as held:
        if run.hardware.take_turns:
            await _Claimant(run, Kind.CHECK, Priority.URGENT, time.time()).acquire(held)
        yield


class Measurement:
    """The `StepRunner` of a measurement that gives way. `is_required` says that a gate or a floor needs its result.

    All its steps have one place in the queue, so that measurements end one after another and not all at the end.
    """

    def __init__(self, run: Run, kind: Kind, is_required: bool = False) -> None:
        self._run = run
        self._kind = kind
        self._priority = Priority.REQUIRED if is_required else Priority.BACKGROUND
        self._since = time.time() + (_TIMING_DELAY_SECONDS if kind is Kind.TIMING else 0)

    async def __call__(self, step: Callable[[], Awaitable[T]], /) -> T:
        if not self._run.hardware.take_turns:
            return await step()
        claimant = _Claimant(self._run, self._kind, self._priority, self._since)
        while True:
            async with AsyncExitStack() as held:
                await claimant.acquire(held)
                work = asyncio.ensure_future(step())
                try:
                    while True:
                        ended, _ = await asyncio.wait([work], timeout=_POLL_SECONDS)
                        others = await claimant.read_others()
                        if claimant.claim.is_disturbed(others):
                            break
                        if ended:  # Only a read that began after the step's end shows that nothing disturbed it.
                            return work.result()
                        if not work.done() and claimant.claim.is_outranked(others):
                            break
                finally:
                    work.cancel()
                    await asyncio.gather(work, return_exceptions=True)
            self._run.log.info("Giving way to more urgent work")


class _Claimant:
    """Holds the leases of one claim: one while it waits in the queue, and another while it runs."""

    def __init__(self, run: Run, kind: Kind, priority: Priority, since: float) -> None:
        self._run = run
        self._usual = self.claim = Claim(priority, round(since * 1000), uuid.uuid4().hex, kind)
        self._outranked_seconds = 0.0
        self._last_read = time.monotonic()

    async def acquire(self, held: AsyncExitStack) -> None:
        """Wait for the cores, with the run's deadline stopped, and keep them until `held` is closed."""
        if await self._try_start(held):
            return
        async with self._run.waiting("turn", "Waiting for other work on this machine"):
            while not await self._wait_in_queue(held):
                pass
        await self._run.progress("Working")

    async def hold(self, held: AsyncExitStack, is_running: bool) -> None:
        """Show the claim to the others until `held` is closed."""
        lease = Lease(self._run.bus, _PREFIX + replace(self.claim, is_running=is_running).key)
        await held.enter_async_context(lease.when_free(_POLL_SECONDS))

    async def read_others(self) -> list[Claim]:
        """Return everyone else's claims. Also count the time for which they outrank this one, which may promote it."""
        claims = [Claim.from_key(key.removeprefix(_PREFIX)) async for key in held_keys(self._run.bus, f"{_PREFIX}*")]
        others = [claim for claim in claims if claim.id != self.claim.id]
        before, self._last_read = self._last_read, time.monotonic()
        if self._usual.is_outranked(others):
            self._outranked_seconds += self._last_read - before
        overdue = is_overdue(self._outranked_seconds)
        self.claim = replace(self._usual, priority=Priority.URGENT) if overdue else self._usual
        return others

    async def _wait_in_queue(self, held: AsyncExitStack) -> bool:
        """Wait until the claim has started or its priority has changed, and return whether it has started."""
        queued = self.claim
        is_urgent = queued.priority is Priority.URGENT
        async with AsyncExitStack() as waiting:
            await self.hold(waiting, is_running=False)
            blocked_at = time.monotonic()
            while self.claim == queued:
                await asyncio.sleep(_URGENT_POLL_SECONDS if is_urgent else _POLL_SECONDS)
                others = await self.read_others()
                if not self.claim.may_start(others):
                    blocked_at = time.monotonic()
                elif (is_urgent or time.monotonic() - blocked_at >= _SETTLE_SECONDS) and await self._try_start(held):
                    return True
        return False

    async def _try_start(self, held: AsyncExitStack) -> bool:
        """Start if nothing is in the way. Each claim shows itself before its last look, so two cannot both start."""
        if not await self._may_start():
            return False
        await self.hold(held, is_running=True)
        if not (started := await self._may_start()):
            await held.aclose()
        return started

    async def _may_start(self) -> bool:
        others = await self.read_others()
        return self.claim.may_start(others)
