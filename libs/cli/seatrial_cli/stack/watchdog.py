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

_POLL_SECONDS = 0.2
_PROBE_SECONDS = 5
_MAX_FAILED_PROBES = 3
"""Failed probes in a row before a restart. A limit in seconds would restart everything after the machine slept."""
_MAX_BACKOFF_SECONDS = 10


class Watchdog:
    def __init__(self, home: Path, say: Callable[[str], None], on_start: Callable[[], object]) -> None:
        self._home = home
        self._output = say
        self._on_start = on_start
        self._is_disk_full = False

    async def keep(self, member: Member, *, stores: bool) -> None:
        """Restart a member whenever it fails, for ever.

        A member that `stores` data is also restarted after the disk was full, since it may be silently broken.
        """
        while True:
            why = await self._wait_for_failure(member, stores)
            await self._wait_for_disk_space()
            self._say(f"{member.name} {why}; starting it again")
            await self._restart(member)

    async def _wait_for_failure(self, member: Member, stores: bool) -> str:
        """Wait until a member needs a restart, and return the reason."""
        probed = time.monotonic()
        failed_probes = 0
        while member.process.alive:
            if stores and full_disk(self._home):
                return "was out of disk"
            if time.monotonic() - probed > _PROBE_SECONDS:
                failed_probes = 0 if await member.responds() else failed_probes + 1
                probed = time.monotonic()
                if failed_probes >= _MAX_FAILED_PROBES:
                    return "does not answer"
            await asyncio.sleep(_POLL_SECONDS)
        return "has died"

    async def _wait_for_disk_space(self) -> None:
        """Wait while the disk is full. A server that started now would rewrite its files, and might empty them."""
        while full := full_disk(self._home):
            if not self._is_disk_full:
                self._is_disk_full = True
                self._say(f"{full.message} {full.remedy}")
            await asyncio.sleep(1)
        self._is_disk_full = False

    async def _restart(self, member: Member) -> None:
        backoff = 0
        while True:
            await member.stop(grace=3)
            await asyncio.sleep(backoff)
            await self._wait_for_disk_space()
            try:
                await member.start()
                self._on_start()
                return
            except (SeatrialError, OSError, aiohttp.ClientError) as error:
                self._say(str(error))
                backoff = min(_MAX_BACKOFF_SECONDS, 2 * backoff + 1)

    def _say(self, message: str) -> None:
        with suppress(OSError):  # The output may be a file on that very disk.
            self._output(message)
