"""Starts a member of the stack again when it has died, hangs, or has run out of disk."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import aiohttp

from seatrial_cli.stack.member import Member
from seatrial_common.errors import SeatrialError
from seatrial_common.storage.disk import full_disk

_LOOK_SECONDS = 0.2
_PROBE_SECONDS = 5
_MISSES = 3
"""Probes in a row. Counting them, and not the time, spares a machine that has been asleep."""
_LONGEST_PAUSE = 10


class Watchdog:
    def __init__(self, home: Path, say: Callable[[str], None], on_start: Callable[[], object]) -> None:
        self._home = home
        self._output = say
        self._on_start = on_start
        self._full = False

    async def keep(self, member: Member, *, stores: bool) -> None:
        """One that `stores` is started again after the disk was full: a server may stay broken, and not show it."""
        while True:
            why = await self._trouble(member, stores)
            await self._room()
            self._say(f"{member.name} {why}; starting it again")
            await self._restart(member)

    async def _trouble(self, member: Member, stores: bool) -> str:
        probed = time.monotonic()
        misses = 0
        while member.process.alive:
            if stores and full_disk(self._home):
                return "was out of disk"
            if time.monotonic() - probed > _PROBE_SECONDS:
                misses = 0 if await member.responds() else misses + 1
                probed = time.monotonic()
                if misses >= _MISSES:
                    return "does not answer"
            await asyncio.sleep(_LOOK_SECONDS)
        return "has died"

    async def _room(self) -> None:
        """A server that starts on a full disk rewrites its files, and may be left with empty ones."""
        while full := full_disk(self._home):
            if not self._full:
                self._full = True
                self._say(f"{full.message} {full.remedy}")
            await asyncio.sleep(1)
        self._full = False

    async def _restart(self, member: Member) -> None:
        pause = 0
        while True:
            await member.stop(grace=3)
            await asyncio.sleep(pause)
            await self._room()
            try:
                await member.start()
                self._on_start()
                return
            except (SeatrialError, OSError, aiohttp.ClientError) as error:
                self._say(str(error))
                pause = min(_LONGEST_PAUSE, 2 * pause + 1)

    def _say(self, words: str) -> None:
        with suppress(OSError):  # The output may be a file on that very disk.
            self._output(words)
