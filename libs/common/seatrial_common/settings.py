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
    """The folder that holds all state of `seatrial up` and of the local runtime."""
    log_level: LogLevel = "info"
    """The lowest level that is logged: `debug`, `info`, `warning` or `error`."""
    credentials_dir: Folder | None = None
    """A folder with a subfolder for each mounted secret. Each file in them whose name begins with `SEATRIAL_` sets the
    variable of that name."""


class BusSettings(Settings):
    nats_url: str = "nats://127.0.0.1:4222"
    """The URL of the NATS server, or several URLs separated by commas."""
    nats_user: str | None = None
    """The user name, for a NATS server that requires a password."""
    nats_password: SecretStr | None = None
    """The password of `SEATRIAL_NATS_USER`."""
    nats_ca_file: FilePath | None = None
    """The certificate authority's file, for a NATS server with TLS that the system does not trust."""
    stream_replicas: int = Field(default=1, ge=1, le=5)
    """The number of copies of each stream. It applies when a stream is created, and creating one waits until that many
    NATS servers are up."""
    gateway_url: str | None = Field(default=None, pattern=r"^https?://")
    """The gateway's URL, for a process that cannot reach the one that the gateway announces. Clients on NATS send
    `chat` and `predict` there, and stages call hosted models there."""


class ClientSettings(BusSettings):
    url: str | None = None
    """The platform that commands and `seatrial.connect` use: a gateway's `http(s)://` URL, or a `nats://` URL."""
    api_key: SecretStr | None = None
    """The API key for the platform's gateway. It is sent to no other server."""
    server_key: SecretStr | None = None
    """The API key for any other server that `score`, `profile` or `evaluate` measures."""


class StoreSettings(Settings):
    s3_endpoint: str | None = None
    """The URL of the S3-compatible store. Leave it unset for AWS."""
    s3_region: str = "us-east-1"
    """The bucket's region."""
    s3_access_key: SecretStr | None = None
    """The S3 access key. Leave both keys unset to use boto3's own credentials, such as a role."""
    s3_secret_key: SecretStr | None = None
    """The access key's secret."""
    s3_bucket: str = "seatrial"
    """The bucket for artifacts, reports and the request log. It is created if it is missing."""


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
    """The hardware profile for submissions that do not name one."""
    hardware_profiles: dict[str, dict[str, JsonValue]] = Field(default={})
    """Changes to the built-in hardware profiles, and new profiles, as JSON."""

    @cached_property
    def profiles(self) -> dict[str, HardwareProfile]:
        return resolve_profiles(self.hardware_profiles)

    @model_validator(mode="after")
    def _default_exists(self) -> Self:
        if self.hardware not in self.profiles:
            raise ValueError(f"hardware: should be one of {', '.join(self.profiles)}")
        return self

    @property
    def default_profile(self) -> HardwareProfile:
        return self.profiles[self.hardware]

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
    """The host at which this service reaches predictors, if it is not the one in their endpoints."""


class GuardSettings(Settings):
    judge_submission: SubmissionId | None = None
    """The id of a deployed guard model to use as the safety judge. Floors, suites, ratings and the arena do not apply
    to that model."""


class SuitesSettings(Settings):
    suites: dict[SuiteName, SuitePolicy] = Field(default={}, max_length=MAX_SUITES)
    """The evaluation suites by name, as JSON. Each is a file, or an object with `file` and any gates."""


class ServiceSettings(BusSettings, HardwareSettings):
    health_host: str = "127.0.0.1"
    """The address on which `/healthz`, `/readyz` and `/metrics` listen."""
    health_port: int = Field(default=0, ge=0, le=65535)
    """The port of `/healthz`, `/readyz` and `/metrics`. With 0, a free port is chosen."""
    ack_wait: float = Field(default=10, ge=1)
    """The seconds without a heartbeat after which a message is redelivered to another worker."""
    max_attempts: PositiveInt = 5
    """The number of failures after which a stage fails, a message is set aside, or a predictor is given up."""
    retry_delay: NonNegativeFloat = 1
    """The seconds before the first retry. Each later retry waits twice as long."""
    retry_delay_max: PositiveFloat = 30
    """The longest wait between retries, in seconds."""


class WorkerSettings(ServiceSettings, CheckSettings):
    """The settings of a worker that runs stages from another package."""


S = TypeVar("S", bound=Settings)


def _export_credentials() -> None:
    """Put the mounted credentials into the environment, from which they are also masked in logs and given to jobs."""
    if folder := os.getenv("SEATRIAL_CREDENTIALS_DIR"):
        for path in Path(folder).expanduser().glob("*/SEATRIAL_*"):
            os.environ[path.name] = os.getenv(path.name) or path.read_text(encoding="utf-8-sig").strip()


def load(kind: type[S], **options: Any) -> S:
    """Read settings from the environment, overridden by options that are not None. Errors name each bad variable."""
    try:
        _export_credentials()
        return kind(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        cause = describe(error)
    except SettingsError as error:
        cause = f"{error}: it should be JSON"
    except OSError as error:
        cause = f"credentials_dir: {error}"
    raise FinalError(
        "invalid_settings", f"Invalid SEATRIAL_* settings. {cause}", "See docs/reference/configuration.md."
    )
