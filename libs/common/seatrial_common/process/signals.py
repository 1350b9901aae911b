"""Turns a request to stop into the cancellation of a coroutine."""

import asyncio
import signal
from collections.abc import Awaitable, Callable


async def run_until_signal(work: Awaitable[None], on_signal: Callable[[], None] = lambda: None) -> bool:
    """Run the work, cancel it at the first stop signal, and return whether one came. Later signals are ignored."""
    task = asyncio.ensure_future(work)
    stopped = False

    def stop() -> None:
        nonlocal stopped
        if not stopped:
            stopped = True
            on_signal()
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
