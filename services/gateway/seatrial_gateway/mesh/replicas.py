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
"""How long a DNS answer is used. It is less than the time for which a stopping pod still takes requests."""
_RESOLVE_SECONDS = 1
_MAX_LOAD_FACTOR = 1.25
_OPENING_MESSAGES = 2


class Replicas:
    def __init__(self, url: str) -> None:
        self._url = URL(url)
        self._open: Counter[URL] = Counter()
        self._lookup: asyncio.Task[list[URL]] | None = None
        self._stale_at = 0.0

    async def choose(self, conversation: bytes) -> URL | None:
        """Choose the conversation's replica, skipping any that has far more open requests than the others.

        This is rendezvous hashing, so a new replica takes only its own share of the conversations.
        """
        if self._lookup is None or time.monotonic() > self._stale_at:
            self._lookup, self._stale_at = asyncio.create_task(self._resolve()), time.monotonic() + _FRESH_SECONDS
        ready = await asyncio.shield(self._lookup)
        most = _MAX_LOAD_FACTOR * self._open.total() / max(1, len(ready)) + 2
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
    """Hash what stays the same as a conversation grows: its persona and its first messages."""
    history = body.get("chat_history") or body.get("messages")
    opening = history[:_OPENING_MESSAGES] if isinstance(history, list) else str(body.get("prompt"))[:256]
    return hashlib.sha256(ascii([body.get("memory"), body.get("user"), opening]).encode()).digest()
