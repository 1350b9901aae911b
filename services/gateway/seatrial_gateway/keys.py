"""The keys that this replica knows: those of its environment, and the stored ones, which it reads every second."""

import asyncio
import math
import secrets
import time
from contextlib import suppress

from seatrial_common.contract.base import now
from seatrial_common.contract.keys import Key, KeyRequest, NewKey, Role
from seatrial_common.errors import OutageError
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.http import HttpError
from seatrial_common.queries.keys import read_key_ring
from seatrial_common.records.keys import KeyRing, digest_of
from seatrial_gateway.settings import AccessSettings

_PREFIX = "stk_"
_REFRESH_SECONDS = 1
_MAX_RING_BYTES = 900_000
"""Keeps the stored keys within one NATS message. That is room for about 2,500 keys with a few models each."""


class Keys:
    def __init__(self, bus: Bus, settings: AccessSettings) -> None:
        self._bus = bus
        by_role: dict[Role, dict[str, str]] = {
            "developer": {name: key.get_secret_value() for name, key in settings.api_keys.items()},
            "admin": {name: key.get_secret_value() for name, key in settings.admin_keys.items()},
        }
        if settings.admin_key:  # The operator has no name.
            by_role["admin"][""] = settings.admin_key.get_secret_value()
        self._from_environment = {
            digest_of(key): Key(name=name, role=role, source="environment")
            for role, keys in by_role.items()
            for name, key in keys.items()
        }
        self._stored: dict[str, Key] = {}
        self._reading = asyncio.Lock()
        self._last_read_began = -math.inf

    async def refresh(self) -> None:
        """Read the stored keys. Callers that wait together share one read, which began after each of them asked."""
        asked = time.monotonic()
        async with self._reading:
            if self._last_read_began <= asked:
                began = time.monotonic()
                self._stored = (await read_key_ring(self._bus)).keys
                self._last_read_began = began

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            await self._try_to_refresh()

    async def find(self, secret: str) -> Key | None:
        """Return the key with that secret, even if another replica made it a moment ago.

        It is looked up by its digest, so the time that this takes says nothing about any key.
        """
        digest = digest_of(secret)
        if secret.startswith(_PREFIX) and digest not in self._stored:
            await self._try_to_refresh()
        return self._from_environment.get(digest) or self._stored.get(digest)

    def named(self, name: str | None) -> Key | None:
        keys = (*self._stored.values(), *self._from_environment.values()) if name else ()
        return next((key for key in keys if key.name == name), None)

    async def listed(self) -> list[Key]:
        await self.refresh()
        keys = (*self._from_environment.values(), *self._stored.values())
        return sorted((key for key in keys if key.name), key=lambda key: key.name)

    async def create(self, request: KeyRequest, creator: str | None) -> NewKey:
        if request.expires_at and request.expires_at <= now():
            raise HttpError(400, "invalid_request", "expires_at: should be in the future")
        secret = _PREFIX + secrets.token_hex(32)
        digest = digest_of(secret)
        key = Key(**dict(request), created_at=now(), created_by=creator)

        def add(last: KeyRing | None) -> KeyRing | None:
            keys = last.keys if last else {}
            if digest in keys:
                return None
            if any(each.name == key.name for each in (*keys.values(), *self._from_environment.values())):
                remedy = "Choose another name, or revoke that key first."
                raise HttpError(409, "name_taken", f"A key named {key.name} exists.", remedy)
            ring = KeyRing(keys={**keys, digest: key})
            if len(ring.model_dump_json().encode()) > _MAX_RING_BYTES:
                raise HttpError(409, "too_many_keys", f"No more than {len(keys)} keys fit.", "Revoke some.")
            return ring

        await self._bus.update(KeyRing, add)
        return NewKey(name=key.name, key=secret)

    async def revoke(self, name: str) -> Key:
        # If the environment has a key of the same name, the stored one is still revoked.
        known = sorted((key for key in await self.listed() if key.name == name), key=lambda key: key.source != "stored")
        if not known:
            raise HttpError(404, "unknown_key_name", f"No key is named {name}.", "See `seatrial keys list`.")
        if known[0].source == "environment":
            remedy = "Remove it from SEATRIAL_API_KEYS or SEATRIAL_ADMIN_KEYS, and restart the gateway."
            raise HttpError(409, "key_from_environment", f"The key {name} is set in the environment.", remedy)

        def remove(last: KeyRing | None) -> KeyRing | None:
            kept = {digest: key for digest, key in (last.keys if last else {}).items() if key != known[0]}
            return KeyRing(keys=kept) if last and kept != last.keys else None

        await self._bus.update(KeyRing, remove)
        await self.refresh()
        return known[0]

    async def _try_to_refresh(self) -> None:
        """Refresh unless NATS is away. The keys that were last read then go on working."""
        with suppress(TimeoutError, OutageError):
            async with asyncio.timeout(2 * _REFRESH_SECONDS):
                await self.refresh()
