"""Turns what was typed, and a file, into the body of an event."""

import json
import sys
from pathlib import Path

import typer
from pydantic import JsonValue

from seatrial_common.contract.inbound import MAX_EVENT_BYTES, InvalidInputError, load_object
from seatrial_common.errors import SubmissionError

_MAX_FILE_BYTES = 8 * MAX_EVENT_BYTES  # Room for indentation and a wider encoding.


def generation_params(pairs: list[str] | None) -> dict[str, JsonValue]:
    params: dict[str, JsonValue] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"{pair!r} should be KEY=VALUE", param_hint="--param")
        try:
            params[key.strip().replace("-", "_")] = json.loads(value)
        except ValueError:
            params[key.strip().replace("-", "_")] = value
    return params


def read_body(path: Path) -> dict[str, JsonValue]:
    """A JSON object in UTF-8, or in the UTF-16 that Windows tools write. `-` is standard input."""
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise InvalidInputError(f"it is over the limit of {_MAX_FILE_BYTES} bytes")
        return load_object(data.decode(json.detect_encoding(data)).encode(), 2 * _MAX_FILE_BYTES)
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not UTF-8"
    except InvalidInputError as error:
        cause = str(error)
    raise SubmissionError("invalid_file", f"{path}: {cause}.", "Give a JSON object, saved as UTF-8.")
