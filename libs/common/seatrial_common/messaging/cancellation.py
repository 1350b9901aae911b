"""Handles cancellation around calls that would swallow it or outlive it."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def preserve_cancellation() -> Iterator[None]:
    """Raise a cancellation again if the enclosed call into nats-py swallowed it.

    nats-py does so when one comes during a flush, or on Python 3.11 at the same moment as an answer.
    """
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before and not isinstance(sys.exception(), asyncio.CancelledError):
            raise asyncio.CancelledError


async def run_to_completion(work: Callable[[], T]) -> T:
    """Run blocking work in a thread. If the caller is cancelled, wait for the work, so that none follows a clean-up."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise
