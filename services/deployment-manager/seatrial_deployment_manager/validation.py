"""Checks a `created` body against the schema and against what this installation offers."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from pydantic import JsonValue, ValidationInfo, field_validator

from seatrial_common.contract.blends import BlendCreated
from seatrial_common.contract.cloudevents import Inbound, read_inbound
from seatrial_common.contract.inbound import InvalidInputError, check_size, parse
from seatrial_common.contract.profiles import CALIBRATED
from seatrial_common.contract.repos import is_folder, is_on_the_hub, is_s3
from seatrial_common.contract.submission import Created
from seatrial_common.storage.folders import is_under, is_under_prefix
from seatrial_deployment_manager.settings import ManagerSettings


class _CreatedHere(Created):
    """A model's submission, also checked against this installation's settings."""

    @field_validator("model_repo", "base_repo", "reward_repo")
    @classmethod
    def _in_roots(cls, repo: str | None, info: ValidationInfo[ManagerSettings]) -> str | None:
        if repo and is_folder(repo) and not is_under(repo, info.context.model_roots):
            raise ValueError("the folder is outside SEATRIAL_MODEL_ROOTS")
        if repo and is_s3(repo) and info.field_name == "reward_repo":
            raise ValueError("should be on the Hub or in a folder")
        if repo and is_s3(repo) and not is_under_prefix(repo, info.context.model_prefixes):
            raise ValueError("the prefix is outside SEATRIAL_MODEL_PREFIXES")
        return repo

    @field_validator("revision", "base_revision")
    @classmethod
    def _of_a_hub_repo(cls, revision: str | None, info: ValidationInfo[ManagerSettings]) -> str | None:
        repo = info.data.get("model_repo" if info.field_name == "revision" else "base_repo")
        if revision and not is_on_the_hub(repo or ""):
            raise ValueError("a folder has no revisions")
        return revision

    @field_validator("hardware")
    @classmethod
    def _known_hardware(cls, name: str | None, info: ValidationInfo[ManagerSettings]) -> str | None:
        if name and name not in info.context.profiles:
            raise ValueError(f"should be one of {', '.join(info.context.profiles)}")
        return name

    @field_validator("suites")
    @classmethod
    def _registered(cls, names: list[str], info: ValidationInfo[ManagerSettings]) -> list[str]:
        if set(names) - (known := info.context.suites).keys():
            raise ValueError(f"should be among {', '.join(known)}" if known else "the operator has registered none")
        return names

    @field_validator("calibrate")
    @classmethod
    def _can_be_calibrated(cls, calibrate: bool | None, info: ValidationInfo[ManagerSettings]) -> bool | None:
        if calibrate and info.data.get("profile", CALIBRATED[0]) not in (*CALIBRATED, "auto"):
            raise ValueError(f"only the profiles {', '.join(CALIBRATED)} are calibrated")
        return calibrate


@dataclass(frozen=True)
class CreatedMessage:
    """A message on `submission.created`, parsed once."""

    fields: dict[str, JsonValue]
    """The fields as they were sent. It is empty if the body is not an object."""
    parsed: Created | BlendCreated | InvalidInputError
    """The valid submission, or an error that names every fault."""
    trace_context: Mapping[str, str]

    @classmethod
    def parse(cls, data: bytes, settings: ManagerSettings | None) -> Self:
        """Parse and validate a message. Without settings, nothing is checked that depends on the installation."""
        inbound = Inbound({})
        try:
            try:
                inbound = read_inbound(data, limit=len(data))  # Its `request_id` is wanted even if it is too large.
            finally:
                check_size(data)
            fields = inbound.keyed("request_id")
            kind: Any = BlendCreated if "members" in fields else _CreatedHere if settings else Created
            return cls(fields, parse(kind, fields, context=settings), inbound.trace_context)
        except InvalidInputError as faults:
            return cls(inbound.keyed("request_id"), faults, inbound.trace_context)

    @classmethod
    def unparsed(cls, data: bytes) -> Self:
        """Read a message's fields without validating them, since validation may be what keeps failing."""
        inbound = Inbound({})
        with suppress(InvalidInputError):
            inbound = read_inbound(data, limit=len(data))
        return cls(inbound.keyed("request_id"), InvalidInputError("it was set aside"), inbound.trace_context)

    def valid(self) -> Created | BlendCreated:
        if isinstance(self.parsed, InvalidInputError):
            raise self.parsed
        return self.parsed

    def text(self, field: str) -> str | None:
        """Return the start of a text field, even if the rest of the body is invalid."""
        return value[:256] if isinstance(value := self.fields.get(field), str) else None
