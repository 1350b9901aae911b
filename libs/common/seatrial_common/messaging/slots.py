"""Limits how many messages a process handles at once. Several consumers may share one limit."""

import asyncio


class Slots:
    def __init__(self, count: int) -> None:
        self._count = count
        self._busy: set[asyncio.Task[None]] = set()

    @property
    def free(self) -> int:
        return self._count - len(self._busy)

    def occupy(self, task: asyncio.Task[None]) -> None:
        """Take a slot until the task ends."""
        self._busy.add(task)
        task.add_done_callback(self._busy.discard)

    async def wait_until_free(self) -> None:
        while not self.free:
            await asyncio.wait(self._busy, return_when=asyncio.FIRST_COMPLETED)
