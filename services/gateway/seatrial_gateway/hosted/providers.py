"""What the gateway knows of each provider: its settings, its key, and how long it has asked to be left alone."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.request import getproxies, proxy_bypass

import structlog
from yarl import URL

from seatrial_common.contract.base import now
from seatrial_common.contract.keys import Key
from seatrial_common.contract.providers import Provider, ProviderUpdate, key_name
from seatrial_common.errors import SeatrialError
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.policy import stored_policy
from seatrial_common.records.gateway import is_loopback
from seatrial_gateway.mesh.upstream import UpstreamError
from seatrial_gateway.settings import GatewaySettings

log = structlog.get_logger()

ReadSecret = Callable[[str], Awaitable[str | None]]

_SECRET_SECONDS = 5
"""How long a key that a provider names by `secret` is used before it is read again."""
_LONGEST_PAUSE = 3600


class Account:
    """The operator's account with one provider. All hosted models of that provider share it."""

    def __init__(self, name: str, provider: Provider, read_secret: ReadSecret) -> None:
        self.name = name
        self.provider = provider
        url = URL(provider.url)
        is_direct = is_loopback(url.host or "") or proxy_bypass(url.host or "")
        self.proxy = None if is_direct else getproxies().get(url.scheme)
        self._read_secret = read_secret
        self._key = provider.key if isinstance(provider, ProviderUpdate) else None
        is_stored = provider.secret or (provider.fingerprint and not isinstance(provider, ProviderUpdate))
        self._stale_at = -math.inf if is_stored else math.inf
        self._paused_until: dict[str, float] = {}

    async def key(self) -> str | None:
        """Return the provider's key, or None if it needs none. The last one serves while the store is away."""
        if time.monotonic() < self._stale_at:
            return self._key
        provider = self.provider
        try:
            key = await self._read_secret(provider.secret or key_name(self.name))
        except (SeatrialError, OSError) as error:
            log.warning("A provider's key could not be read", provider=self.name, error=str(error))
            key = self._key
        # The fingerprint keeps a key that was given for one URL from going to another.
        if not key or not (provider.secret or provider.fingerprint_of(key) == provider.fingerprint):
            message = f"The gateway cannot read the key of the provider {self.name}."
            remedy = "An admin must store it again. On Kubernetes, the chart's `providers` must name it too."
            raise UpstreamError(503, "provider_key_missing", message, remedy, retry_after=10)
        self._key, self._stale_at = key, time.monotonic() + _SECRET_SECONDS if provider.secret else math.inf
        return key

    def pause(self, model: str, headers: Mapping[str, str]) -> None:
        """Send a model nothing for as long as the headers of its refusal ask."""
        until = time.monotonic() + retry_seconds(headers)
        self._paused_until[model] = max(until, self._paused_until.get(model, until))

    def seconds_paused(self, model: str) -> float:
        return max(0, self._paused_until.get(model, -math.inf) - time.monotonic())


class Providers:
    """The providers that are in force: those of `SEATRIAL_PROVIDERS`, or else the policy's."""

    def __init__(self, bus: Bus, settings: GatewaySettings, read_secret: ReadSecret) -> None:
        self._bus = bus
        self._fixed = settings.providers if "providers" in settings.model_fields_set else None
        self._read_secret = read_secret
        self.accounts: dict[str, Account] = {}

    async def refresh(self) -> None:
        listed = (await stored_policy(self._bus)).providers if self._fixed is None else self._fixed
        known = self.accounts
        self.accounts = {
            name: known[name]
            if name in known and known[name].provider == provider
            else Account(name, provider, self._read_secret)
            for name, provider in listed.items()
        }

    def allows_all(self, key: Key) -> bool:
        """Return whether a key may use every provider. An app may, since an admin has named its models."""
        return key.role != "developer"

    def allows(self, provider: str | None, key: Key) -> bool:
        """Return whether a key may use a provider, if there is one."""
        if provider is None or self.allows_all(key):
            return True
        return provider in self.accounts and key.name in self.accounts[provider].provider.developers


def retry_seconds(headers: Mapping[str, str]) -> float:
    """Read `Retry-After`, which is a number of seconds or a date. Without a readable one, the wait is a second."""
    text = headers.get("Retry-After", "")
    seconds = 1.0
    with suppress(ValueError, TypeError):
        seconds = (
            float(text) if text.replace(".", "").isdecimal() else (parsedate_to_datetime(text) - now()).total_seconds()
        )
    return min(max(0, seconds), _LONGEST_PAUSE)
