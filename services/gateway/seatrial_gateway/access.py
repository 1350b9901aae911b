"""Authenticates each request by its key, checks its origin, and applies the rate limit."""

import math
import time
from dataclasses import dataclass
from functools import lru_cache, partial

from aiohttp import web
from yarl import URL

from seatrial_common.contract.base import now
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.keys import Key
from seatrial_common.process.http import HttpError
from seatrial_common.records.gateway import is_loopback
from seatrial_gateway.keys import Keys
from seatrial_gateway.settings import GatewaySettings

_BURST_SECONDS = 4
_WHERE_KEYS_ARE = "Ask an admin for a key. Under `seatrial up`, yours is `admin_key` in the home's stack.json."


@dataclass(frozen=True)
class Caller:
    """The holder of a key."""

    key: Key

    @property
    def name(self) -> str | None:
        """None for the operator, who holds `SEATRIAL_ADMIN_KEY`."""
        return self.key.name or None

    @property
    def admin(self) -> bool:
        return self.key.role == "admin"

    @property
    def is_app(self) -> bool:
        return self.key.role == "app"

    def may_manage(self, status: StatusChanged) -> bool:
        """Return whether this is the submission's owner or an admin."""
        return self.admin or status.developer_uid == self.name

    def require_admin(self, what: str) -> None:
        if not self.admin:
            raise HttpError(403, "admin_only", f"Only an admin may {what}.")


class Access:
    def __init__(self, settings: GatewaySettings, keys: Keys) -> None:
        self.keys = keys
        self._settings = settings
        self._checks_origin = settings.on_loopback or bool(settings.gateway_names)
        self._is_own_host = lru_cache(maxsize=64)(partial(_is_own_host, settings.gateway_names))
        self._spent_until: dict[str | None, float] = {}

    def check_origin(self, request: web.Request) -> None:
        """Refuse a request from another site's page, whether it comes directly or by DNS rebinding."""
        if not self._checks_origin:
            return
        if not self._is_own_host(request.host):
            raise HttpError(
                403,
                "foreign_host",
                "The gateway does not accept the host name in this request.",
                "Add it to SEATRIAL_GATEWAY_NAMES.",
            )
        if (origin := request.headers.get("Origin")) and origin.partition("://")[2].lower() != request.host.lower():
            raise HttpError(403, "foreign_origin", "The gateway takes no requests from other sites' pages.")

    async def identify(self, request: web.Request) -> Caller:
        """Return the holder of the request's key, or refuse with 401."""
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        # Anthropic's client sends the first of these headers, and Chaiverse's at times the second.
        if not scheme and (secret := request.headers.get("X-Api-Key") or request.headers.get("developer_key", "")):
            scheme = "bearer"
        if scheme.lower() != "bearer":
            raise HttpError(401, "no_key", "Send the header `Authorization: Bearer <key>`.", _WHERE_KEYS_ARE)
        if (key := await self.keys.find(secret.strip())) is None:
            raise HttpError(401, "unknown_key", "The key is not known. It may be mistyped or revoked.")
        if key.expires_at and key.expires_at <= now():
            message = f"The key {key.name} expired at {key.expires_at.isoformat(timespec='seconds')}."
            raise HttpError(401, "expired_key", message, "Ask an admin for a new one.")
        return Caller(key)

    def admit(self, caller: Caller, is_inference: bool, for_apps: bool) -> None:
        """Keep an app to its routes, and apply the rate limit. An app's inference has only its key's own limits."""
        if caller.is_app and not (is_inference or for_apps):
            message = "An app key may only call its models, give feedback on its replies, and read its usage."
            raise HttpError(403, "app_key", message, "Use a developer's or an admin's key.")
        if not (caller.admin or (caller.is_app and is_inference)):
            self._apply_rate_limit(caller)

    def _apply_rate_limit(self, caller: Caller) -> None:
        clock = time.monotonic()
        rate = self._settings.rate_limit
        ahead = max(0.0, self._spent_until.get(caller.name, clock) - clock)
        if ahead >= _BURST_SECONDS:
            message = f"A key may send {rate:g} requests a second."
            raise HttpError(429, "rate_limited", message, retry_after=max(1, math.ceil(ahead - _BURST_SECONDS)))
        self._spent_until[caller.name] = clock + ahead + 1 / rate


def _is_own_host(names: list[str], header: str) -> bool:
    """Return whether a `Host` header names loopback or one of the gateway's names."""
    try:
        host = URL(f"//{header}").host or ""
    except ValueError:
        host = ""
    return is_loopback(host) or host in names
