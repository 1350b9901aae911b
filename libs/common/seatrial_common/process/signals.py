"""Turns a request to stop into the cancellation of a coroutine."""

import asyncio
import signal
from collections.abc import Awaitable


async def run_until_signal(work: Awaitable[None]) -> bool:
    """Runs until the work ends or a signal comes, and says whether one came. A second one cuts no clean-up short."""
    task = asyncio.ensure_future(work)
    stopped = False

    def stop() -> None:
        nonlocal stopped
        if not stopped:
            stopped = True
            task.cancel()

    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if not (number is signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN):  # Honour nohup.
            loop.add_signal_handler(number, stop)
    try:
        await task
    except asyncio.CancelledError:
        if not stopped:
            raise
    return stopped
