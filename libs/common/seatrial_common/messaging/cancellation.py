"""Keeps a cancellation from being lost, which would leave a service running after SIGTERM."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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
