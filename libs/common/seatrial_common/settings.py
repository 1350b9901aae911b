"""Settings that every service shares, read from `SEATRIAL_*` variables."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FilePath,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from seatrial_common.contract.hardware import HardwareProfile, resolve_profiles
from seatrial_common.contract.inbound import describe
from seatrial_common.contract.names import SubmissionId
from seatrial_common.contract.suites import MAX_SUITES, SuiteName, SuitePolicy
from seatrial_common.errors import FinalError

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SEATRIAL_", env_ignore_empty=True, protected_namespaces=())

    home: Folder = Path("~/.seatrial")
    """Holds all state of `seatrial up` and of the local runtime."""
    log_level: LogLevel = "info"
    """`debug`, `info`, `warning` or `error`."""


class BusSettings(Settings):
    nats_url: str = "nats://127.0.0.1:4222"
    """One server, or several separated by commas."""
    nats_user: str | None = None
    """For a server that asks for a password."""
    nats_password: SecretStr | None = None
    """The password of `SEATRIAL_NATS_USER`."""
    nats_ca_file: FilePath | None = None
    """The certificate authority of a server with TLS, if the system does not know it."""
    stream_replicas: int = Field(default=1, ge=1, le=5)
    """Copies of each stream. Read when the stream is created, which waits for that many servers."""


class ClientSettings(BusSettings):
    url: str | None = None
    """The platform that commands and `seatrial.connect` talk to: a gateway's `http(s)://`, or `nats://`."""
    api_key: SecretStr | None = None
    """The key of the platform's gateway. No other server gets it."""
    gateway_url: str | None = Field(default=None, pattern=r"^https?://")
    """Where a client on NATS sends `chat` and `predict`, if it cannot reach the URL that the gateway announces."""
    server_key: SecretStr | None = None
    """The key of any other server that `score`, `profile` or `evaluate` measures."""


class StoreSettings(Settings):
    s3_endpoint: str | None = None
    """Leave it unset for AWS."""
    s3_region: str = "us-east-1"
    """The bucket's region."""
    s3_access_key: SecretStr | None = None
    """Leave both keys unset to use boto3's own credentials, such as a role."""
    s3_secret_key: SecretStr | None = None
    """The access key's secret."""
    s3_bucket: str = "seatrial"
    """Holds artifacts and summaries. It is created if it is missing."""


class RootsSettings(Settings):
    model_roots: Annotated[list[Folder], NoDecode] = Field(default=[])
    """Folders under which a submission may name a local model, separated by `:` or as a JSON list."""
    model_prefixes: Annotated[list[Annotated[str, Field(pattern=r"^s3://[^/]")]], NoDecode] = Field(default=[])
    """`s3://` prefixes under which a submission may name a model, separated by `,` or as a JSON list."""

    @field_validator("model_roots", "model_prefixes", mode="before")
    @classmethod
    def _split(cls, value: object, info: ValidationInfo[Any]) -> object:
        if not isinstance(value, str):
            return value
        if value.lstrip().startswith("["):
            return json.loads(value)
        separator = os.pathsep if info.field_name == "model_roots" else ","
        return [part.strip() for part in value.split(separator) if part.strip()]


class HardwareSettings(Settings):
    hardware: Annotated[str, AfterValidator(str.lower)] = "cpu"
    """The hardware profile of a submission that names none."""
    hardware_profiles: dict[str, dict[str, JsonValue]] = Field(default={})
    """JSON: changes to the built-in profiles, and new profiles."""

    @cached_property
    def profiles(self) -> dict[str, HardwareProfile]:
        return resolve_profiles(self.hardware_profiles)

    @model_validator(mode="after")
    def _default_exists(self) -> Self:
        if self.hardware not in self.profiles:
            raise ValueError(f"hardware: should be one of {', '.join(self.profiles)}")
        return self

    def profile(self, name: str) -> HardwareProfile:
        if name not in self.profiles:
            raise FinalError(
                "unknown_hardware",
                f"This service has no hardware profile named {name}.",
                "Give every service the same SEATRIAL_HARDWARE_PROFILES, then redeploy.",
            )
        return self.profiles[name]


class CheckSettings(Settings):
    predictor_host: str | None = None
    """Where predictors are reached from here, if not at the host in their endpoints."""


class GuardSettings(Settings):
    judge_submission: SubmissionId | None = None
    """A deployed guard model that judges safety. No floor, suite or rating applies to it, and it enters no arena."""


class SuitesSettings(Settings):
    suites: dict[SuiteName, SuitePolicy] = Field(default={}, max_length=MAX_SUITES)
    """JSON: the evaluation suites, by name. Each is a file, or an object with `file` and any gate."""


class ServiceSettings(BusSettings, HardwareSettings):
    health_host: str = "127.0.0.1"
    """Where `/healthz`, `/readyz` and `/metrics` listen."""
    health_port: int = Field(default=0, ge=0, le=65535)
    """0 takes a free port."""
    ack_wait: float = Field(default=10, ge=1)
    """Seconds without a heartbeat after which another worker gets a message."""
    max_attempts: PositiveInt = 5
    """Failures after which a stage fails, a message is set aside, or a predictor is given up."""
    max_crashes: PositiveInt = 10
    """Deaths of its worker after which a stage fails, or a submission or request is set aside."""
    retry_delay: NonNegativeFloat = 1
    """Seconds before the first retry. Each later one waits twice as long."""
    retry_delay_max: PositiveFloat = 30
    """The longest wait between retries, in seconds."""


class WorkerSettings(ServiceSettings, CheckSettings):
    """Those of an outside stage's worker."""


S = TypeVar("S", bound=Settings)


def load(kind: type[S], **options: Any) -> S:
    """Reads the environment, under any options that are set, and names every variable that is wrong."""
    try:
        return kind(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        cause = describe(error)
    except SettingsError as error:
        cause = f"{error}: it should be JSON"
    raise FinalError("invalid_settings", f"Invalid SEATRIAL_* settings. {cause}", "See docs/configuration.md.")
