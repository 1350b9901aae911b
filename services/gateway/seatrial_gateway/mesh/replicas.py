"""Keeps a conversation on one replica, whose cache has its prompt. Every gateway chooses the same one."""

import asyncio
import hashlib
import socket
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from aiohttp import ThreadedResolver
from yarl import URL

_FRESH_SECONDS = 2
"""Less than a pod drains for."""
_RESOLVE_SECONDS = 1
_LEEWAY = 1.25
_OPENING = 2


class Replicas:
    def __init__(self, url: str) -> None:
        self._url = URL(url)
        self._open: Counter[URL] = Counter()
        self._lookup: asyncio.Task[list[URL]] | None = None
        self._stale_at = 0.0

    async def choose(self, conversation: bytes) -> URL | None:
        """By rendezvous hashing, so a new replica takes only its share. One with far more to do is passed over."""
        if self._lookup is None or time.monotonic() > self._stale_at:
            self._lookup, self._stale_at = asyncio.create_task(self._resolve()), time.monotonic() + _FRESH_SECONDS
        ready = await asyncio.shield(self._lookup)
        most = _LEEWAY * self._open.total() / max(1, len(ready)) + 2
        with_room = (each for each in ready if self._open[each] < most)
        return max(with_room, key=lambda each: hashlib.sha256(conversation + bytes(each)).digest(), default=None)

    @contextmanager
    def using(self, replica: URL) -> Iterator[None]:
        self._open[replica] += 1
        try:
            yield
        finally:
            self._open -= Counter([replica])

    async def _resolve(self) -> list[URL]:
        with suppress(OSError, TimeoutError):
            async with asyncio.timeout(_RESOLVE_SECONDS):
                found = await ThreadedResolver().resolve(self._url.host or "", self._url.port or 0, socket.AF_UNSPEC)
                return [self._url.with_host(each["host"]).with_port(each["port"]) for each in found]
        return []


def conversation_of(body: Mapping[str, Any]) -> bytes:
    """What stays the same from turn to turn: its persona and its first messages."""
    history = body.get("chat_history") or body.get("messages")
    opening = history[:_OPENING] if isinstance(history, list) else str(body.get("prompt"))[:256]
    return hashlib.sha256(ascii([body.get("memory"), body.get("user"), opening]).encode()).digest()
