"""Parses what users send, strictly. Errors name every invalid field, and never repeat a value."""

from collections.abc import Mapping

import pydantic_core
from pydantic import JsonValue, ValidationError

from seatrial_common.contract.base import R

MAX_EVENT_BYTES = 64 * 1024
MAX_FAULTS = 100

_TAGS = ("<templates>", "<name>", "<price>", "<models>")
_VERBATIM = ("schema", "chat_template_kwargs")
"""The keys under which a null has a meaning, and so is kept."""
_SIMPLER_MESSAGES = {"extra_forbidden": "unknown key", "missing": "required", "model_type": "should be an object"}


class InvalidInputError(ValueError):
    """The input is not what its schema asks for."""

    code = "invalid_request"


def check_size(data: bytes, limit: int = MAX_EVENT_BYTES) -> None:
    if len(data) > limit:
        raise InvalidInputError(f"the body has {len(data)} bytes; the limit is {limit}")


def load_object(data: bytes, limit: int = MAX_EVENT_BYTES) -> dict[str, JsonValue]:
    """Parse a JSON object from UTF-8 bytes. A key whose value is null counts as left out."""
    check_size(data, limit)
    try:
        body = pydantic_core.from_json(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidInputError("the body is not JSON in UTF-8") from None
    except ValueError as error:
        raise InvalidInputError(f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise InvalidInputError("the body should be a JSON object")
    return _without_nulls(body)


def parse(kind: type[R], body: Mapping[str, object], context: object = None) -> R:
    """Validate a body as that record, refusing unknown keys. Raise InvalidInputError if it is invalid."""
    try:
        return kind.model_validate(body, extra="forbid", context=context)
    except ValidationError as error:
        raise InvalidInputError(describe(error)) from None


def describe(error: ValidationError) -> str:
    """Return a message with one `field: problem` for each validation error."""
    faults = []
    for fault in error.errors(include_url=False, include_input=False)[:MAX_FAULTS]:
        field = ".".join(str(part)[:64] for part in fault["loc"] if part not in _TAGS)
        text = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        text = _SIMPLER_MESSAGES.get(fault["type"], text)
        faults.append(f"{field}: {text}" if field else text)
    if error.error_count() > MAX_FAULTS:
        faults.append(f"and {error.error_count() - MAX_FAULTS} more")
    return "; ".join(faults)


def _without_nulls(body: dict[str, JsonValue]) -> dict[str, JsonValue]:
    return {
        key: _without_nulls(value) if isinstance(value, dict) and key not in _VERBATIM else value
        for key, value in body.items()
        if value is not None
    }
