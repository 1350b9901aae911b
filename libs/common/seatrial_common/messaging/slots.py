"""How many messages a process handles at once. Several consumers may draw on one such number."""

import asyncio


class Slots:
    def __init__(self, count: int) -> None:
        self._count = count
        self._busy: set[asyncio.Task[None]] = set()

    @property
    def free(self) -> int:
        return self._count - len(self._busy)

    def fill(self, task: asyncio.Task[None]) -> None:
        """Takes one until the task ends."""
        self._busy.add(task)
        task.add_done_callback(self._busy.discard)

    async def wait_for_room(self, seconds: float = 0) -> None:
        """Until one is free, and for up to that long until all are."""
        if seconds and self._busy:
            await asyncio.wait(self._busy, timeout=seconds)
        while not self.free:
            await asyncio.wait(self._busy, return_when=asyncio.FIRST_COMPLETED)
