"""The providers of hosted models: as an operator gives one, and as the policy keeps it, without its key."""

import hashlib
import re
from contextlib import suppress
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, SecretStr, Tag, model_validator
from yarl import URL

from seatrial_common.contract.base import NotBool, Record
from seatrial_common.contract.names import LABEL_PATTERN, TOKEN_PATTERN
from seatrial_common.contract.submission import HostedName, ShortText

MAX_PROVIDERS = 32
RATE_LIMITED = "provider_rate_limited"
"""The code of the gateway's error while a provider has asked it to wait."""
HOSTED_RUNS_PATH = "/hosted/"
"""The gateway serves a hosted run to the stages under this path, followed by the submission's id and the run."""
PAYER_HEADER = "X-Seatrial-Payer"
"""Under that path, names the key that is charged in place of the submission's owner. An empty one names no key."""
PAYER_REFUSALS = ("budget_spent", "provider_not_allowed")
"""The codes with which the gateway refuses that key. Trying again does not help."""

_PRICE_NAME = re.compile(r"(?:(input|prompt)|output|completion)(?:(?:_cost)?_per_token|(_per_million)(?:_tokens)?)?")


class Price(Record):
    """What a provider charges for one token, in any currency. Each may also be given as `..._per_million`."""

    model_config = ConfigDict(extra="forbid")

    input: Annotated[float, Field(ge=0), NotBool]
    output: Annotated[float, Field(ge=0), NotBool]

    @model_validator(mode="before")
    @classmethod
    def _per_token(cls, given: object) -> object:
        """Read the names that price lists use, such as `prompt` and `output_per_million`."""
        if not isinstance(given, dict):
            return given
        prices = {}
        for key, value in given.items():
            match = _PRICE_NAME.fullmatch(str(key))
            if (name := key if match is None else "input" if match[1] else "output") in prices:
                raise ValueError(f"the price of {name} is given twice")
            if match and match[2] and type(value) in (int, float, str):
                prices[name] = float(value) / 1e6
            else:
                prices[name] = value
        return prices

    def cost(self, prompt_tokens: float, completion_tokens: float) -> float:
        return prompt_tokens * self.input + completion_tokens * self.output


def _form_of(prices: object) -> str:
    is_by_model = isinstance(prices, dict) and all(isinstance(each, dict | Price) for each in prices.values())
    return "<models>" if is_by_model else "<price>"


Prices = Annotated[
    Annotated[Price, Tag("<price>")] | Annotated[dict[HostedName, Price], Tag("<models>")], Discriminator(_form_of)
]


def _base_url(text: str) -> str:
    with suppress(ValueError):
        url = URL(text.strip().rstrip("/"))
        has_extras = url.user or url.password or url.query_string or url.fragment
        is_base = re.search(r"/v\d\w*(/openai)?$", url.path)  # Google's and DeepInfra's end in /openai.
        if url.scheme in ("http", "https") and url.host and is_base and not has_extras:
            return str(url)
    raise ValueError("should be an http:// or https:// URL that ends in /v1, with no credentials and no query")


def _one_word(key: SecretStr) -> SecretStr:
    if not re.fullmatch(TOKEN_PATTERN, (text := key.get_secret_value().strip()) or "none"):
        raise ValueError("should be one word of ASCII")
    return SecretStr(text)


class Provider(Record):
    """An OpenAI-compatible service whose models may be submitted."""

    url: Annotated[str, AfterValidator(_base_url)]
    secret: str | None = Field(default=None, pattern=LABEL_PATTERN)
    """The name of the secret that holds its key, as `seatrial secret set` stores one."""
    fingerprint: str | None = None
    """If an `api_key` was given, a digest of it and the URL. The key itself is never stored here."""
    prices: Prices = Field(default={})
    """One price for all of its models, or a price for each model that may be used, where `*` is any other."""
    developers: list[ShortText] = Field(default=[])
    """The developers who may use it, besides the admins."""
    timeout: Annotated[float, Field(gt=0), NotBool] = 120
    """The seconds for which it may send nothing before a request fails."""

    def price_of(self, model: str) -> Price | None:
        """Return a model's price, which is 0 if none are given, or None if the prices leave the model out."""
        if isinstance(self.prices, Price):
            return self.prices
        return self.prices.get(model, self.prices.get("*")) if self.prices else Price(input=0, output=0)

    def fingerprint_of(self, key: str) -> str:
        return hashlib.sha256(f"{self.url} {key}".encode()).hexdigest()[:12]


class ProviderUpdate(Provider):
    """A provider as an operator gives it. One that is already stored keeps its key while its URL stays the same."""

    model_config = ConfigDict(extra="forbid")

    api_key: Annotated[SecretStr, AfterValidator(_one_word)] | None = None
    """Its key, in place of `secret`. An empty text means that it needs none."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: object) -> object:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if self.key and self.secret:
            raise ValueError("give api_key or secret, and not both")
        return self

    @property
    def key(self) -> str | None:
        return self.api_key.get_secret_value() if self.api_key else None

    def without_secrets(self) -> Provider:
        return Provider(**vars(self) | {"fingerprint": self.fingerprint_of(self.key) if self.key else None})


def key_name(provider: str) -> str:
    """Return the name of a provider's `api_key` in the secret store. With its dot, no submission can name it."""
    return f"provider.{provider.replace('_', '.')}"
