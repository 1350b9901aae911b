"""The one thread that runs torch. With a second, two teams of OpenMP threads would fight over the cores."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from threading import Thread
from typing import Any


class ComputeThread(Executor):
    """An executor with one daemon thread. Unlike `ThreadPoolExecutor`, it lets the process exit while a model loads."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        Thread(target=self._run, name="compute", daemon=True).start()

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._queue.put((future, lambda: work(*args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._queue.put(None)

    def _run(self) -> None:
        while self._run_one():
            pass

    def _run_one(self) -> bool:
        if (item := self._queue.get()) is None:
            return False
        future, work = item
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:  # A panic in Rust is no `Exception`, and asyncio refuses `StopIteration`.
                passes = isinstance(error, Exception) and not isinstance(error, StopIteration)
                future.set_exception(error if passes else RuntimeError(repr(error)))
        return True
