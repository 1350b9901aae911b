"""The gateway's settings."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, SecretStr, model_validator

from seatrial_common.contract.providers import MAX_PROVIDERS, ProviderUpdate
from seatrial_common.contract.submission import ProviderName, ShortText
from seatrial_common.records.gateway import GatewayUrl, is_loopback
from seatrial_common.settings import CheckSettings, GuardSettings, ServiceSettings, Settings, SuitesSettings
from seatrial_runtimes.settings import RuntimeSettings


def _check_strength(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if len(text) < 16 or not all("!" <= character <= "~" for character in text):
        raise ValueError("should be at least 16 characters of ASCII, without spaces")
    return SecretStr(text)


Key = Annotated[SecretStr, AfterValidator(_check_strength)]
KeysByName = dict[ShortText, Key]


class AccessSettings(Settings):
    gateway_host: str = "127.0.0.1"
    """The address on which the gateway listens."""
    gateway_port: int = Field(default=8000, ge=0, le=65535)
    """The port on which the gateway listens. If it is taken, `seatrial up` chooses a free one."""
    gateway_names: list[str] = Field(default=[])
    """The host names that the gateway accepts besides loopback's, as a JSON list. If the list is empty and the gateway
    does not listen on loopback, it accepts any."""
    api_keys: KeysByName = Field(default={})
    """Developers' names and keys, as a JSON object."""
    admin_keys: KeysByName = Field(default={})
    """Admins' names and keys, as a JSON object."""
    admin_key: Key | None = None
    """The operator's key, which has an admin's rights and no name. `seatrial up` generates it if no admin has a key."""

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
    """The URL that the gateway announces to clients on NATS, for `chat` and `predict`. By default, the address on which
    it listens."""
    providers: dict[ProviderName, ProviderUpdate] = Field(default={}, max_length=MAX_PROVIDERS)
    """The providers of hosted models by name, as JSON. Each has a `url`, an `api_key` or a `secret`, and `prices`."""
    rate_limit: PositiveFloat = 50
    """The requests a second that one developer may send to one replica. A burst may be four times as many."""
    max_pending: PositiveInt = 10
    """The number of submissions that one developer may have pending."""
    mesh_connections: PositiveInt = 1024
    """The number of requests that one replica may have open to one model."""
    inference_trace_ratio: float = Field(default=0.01, ge=0, le=1)
    """The share of inference requests that are traced. A request with a sampled `traceparent` is always traced."""
    jaeger_url: str | None = Field(default=None, pattern=r"^https?://")
    """The URL of Jaeger's web interface, for the console's links to traces."""

    @model_validator(mode="after")
    def _has_a_key(self) -> Self:
        if not self.all_keys:
            raise ValueError("admin_key: the gateway needs SEATRIAL_ADMIN_KEY, such as from `openssl rand -hex 24`")
        return self
