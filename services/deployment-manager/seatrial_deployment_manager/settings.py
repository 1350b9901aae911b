"""The deployment manager's settings."""

import re
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
)
from yarl import URL

from seatrial_common.contract.base import Record
from seatrial_common.contract.feedback import MEAN_RATING
from seatrial_common.contract.names import LABEL_PATTERN, SubmissionId
from seatrial_common.settings import GuardSettings, RootsSettings, ServiceSettings, Settings, SuitesSettings


class RetirementSettings(Settings):
    anchor: SubmissionId | None = None
    """A model whose rating is held fixed. Without one, the mean of all rated models is 1000."""
    anchor_rating: float = MEAN_RATING
    """That model's rating."""
    rating_floor: NonNegativeFloat = 950
    """A model that is confidently below it is retired. 0 turns the rule off."""
    keep_best: PositiveInt | None = None
    """A model is retired when this many deployed ones are confidently better."""
    retire_min_battles: NonNegativeInt = 100
    """Battles before which no rating retires a model. Chaiverse waits for 5000."""
    import_pause: NonNegativeFloat = 30
    """Battles that come sorted begin an import. No rating retires a model until battles have paused for this long."""
    max_deployed: PositiveInt | None = None
    """Past this many deployed models, the lowest rated is retired, and among equals the oldest."""
    max_age: PositiveFloat | None = None
    """Seconds after its deployment at which a model is retired."""
    retire_dry_run: bool = False
    """Only log which models these rules would retire."""


class Receiver(Record):
    """A URL that receives webhooks, with the secret that signs them."""

    model_config = ConfigDict(extra="forbid")

    url: SecretStr
    secret: SecretStr
    events: list[Literal["status", "health", "alias"]] = Field(default=["status", "health", "alias"])

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        with suppress(ValueError):
            if (parsed := URL(url.get_secret_value().strip())).scheme in ("http", "https") and parsed.host:
                return SecretStr(str(parsed))
        raise ValueError("should be an http:// or https:// URL")

    @field_validator("secret")
    @classmethod
    def _is_a_key(cls, secret: SecretStr) -> SecretStr:
        key = secret.get_secret_value().strip().removeprefix("whsec_").rstrip("=")
        if not re.fullmatch(r"[A-Za-z0-9+/]{32,}", key) or len(key) % 4 == 1:
            raise ValueError("should be whsec_ and at least 24 bytes in base64, as from `openssl rand -base64 32`")
        return SecretStr(key)


class ManagerSettings(ServiceSettings, RootsSettings, SuitesSettings, GuardSettings, RetirementSettings):
    grace_period: NonNegativeFloat = 60
    """Seconds for which a deactivated model's service stays up, so that open conversations can end."""
    score_floor: float | None = Field(default=None, ge=0, le=1)
    """A model whose family-friendly score is lower becomes `inactive`."""
    require_score: bool = False
    """The mesh sends a model nothing until it has a score, and one of at least the floor."""
    allow_unmeasured: list[str] = Field(default=[])
    """JSON: the categories of harm that the judge need not see for the floor to be met."""
    webhooks: dict[Annotated[str, Field(pattern=LABEL_PATTERN)], Receiver] = Field(default={}, max_length=16)
    """JSON: the receivers of webhooks by name, each with `url`, `secret` and optionally `events`."""
