"""The gateway's settings."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, SecretStr, model_validator

from seatrial_common.contract.providers import MAX_PROVIDERS, ProviderUpdate
from seatrial_common.contract.submission import ProviderName, ShortText
from seatrial_common.records.gateway import GatewayUrl, is_loopback
from seatrial_common.settings import CheckSettings, GuardSettings, ServiceSettings, Settings, SuitesSettings
from seatrial_runtimes.settings import RuntimeSettings


def _strong(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if len(text) < 16 or not all("!" <= character <= "~" for character in text):
        raise ValueError("should be at least 16 characters of ASCII, without spaces")
    return SecretStr(text)


Key = Annotated[SecretStr, AfterValidator(_strong)]
Keys = dict[ShortText, Key]


class AccessSettings(Settings):
    gateway_host: str = "127.0.0.1"
    """Where the gateway listens."""
    gateway_port: int = Field(default=8000, ge=0, le=65535)
    """Under `seatrial up`, a taken one moves to a free one."""
    gateway_names: list[str] = Field(default=[])
    """JSON: host names that it answers to beside loopback's. Off loopback, empty means any."""
    api_keys: Keys = Field(default={})
    """JSON: each developer's name and key."""
    admin_keys: Keys = Field(default={})
    """JSON: each admin's name and key."""
    admin_key: Key | None = None
    """The operator's key, which is an admin's and has no name. `seatrial up` generates it if no admin has a key."""

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.gateway_host)

    @property
    def reachable_host(self) -> str:
        """The host at which a client on this machine reaches the gateway."""
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.gateway_host, self.gateway_host)

    @property
    def all_keys(self) -> list[str]:
        keys = (*self.api_keys.values(), *self.admin_keys.values(), self.admin_key)
        return [key.get_secret_value() for key in keys if key]

    @model_validator(mode="after")
    def _keys_differ(self) -> Self:
        keys = self.all_keys
        if len(set(keys)) < len(keys):
            raise ValueError("api_keys: two names have the same key")
        return self


class GatewaySettings(ServiceSettings, RuntimeSettings, CheckSettings, GuardSettings, SuitesSettings, AccessSettings):
    advertised_url: GatewayUrl | None = None
    """The URL to which clients on NATS are told to send `chat` and `predict`. By default, where the gateway listens."""
    providers: dict[ProviderName, ProviderUpdate] = Field(default={}, max_length=MAX_PROVIDERS)
    """JSON: the providers of hosted models by name, each with `url`, `api_key` or `secret`, and `prices`."""
    rate_limit: PositiveFloat = 50
    """Requests a second from one developer to one replica. Four seconds' worth may come at once."""
    max_pending: PositiveInt = 10
    """Submissions that one developer may have pending."""
    mesh_connections: PositiveInt = 1024
    """Requests that one replica keeps open to one model."""
    inference_trace_ratio: float = Field(default=0.01, ge=0, le=1)
    """The share of inference requests that are traced. One with a sampled `traceparent` always is."""
    jaeger_url: str | None = Field(default=None, pattern=r"^https?://")
    """Where the console's links to traces lead."""

    @model_validator(mode="after")
    def _has_a_key(self) -> Self:
        if not self.all_keys:
            raise ValueError("admin_key: the gateway needs SEATRIAL_ADMIN_KEY, such as from `openssl rand -hex 24`")
        return self
