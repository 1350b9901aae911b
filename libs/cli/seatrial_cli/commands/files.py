"""Reads the files that users write: JSON, or YAML."""

import json
import sys
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from seatrial_common.contract.inbound import MAX_EVENT_BYTES, InvalidInputError, load_object
from seatrial_common.errors import SubmissionError
from seatrial_common.userfiles.documents import as_json, yaml_documents

MAX_SUBMISSIONS = 1000
_MAX_FILE_BYTES = 8 * MAX_EVENT_BYTES  # Room for indentation and a wider encoding.
_MAX_EXPANDED = 16 * _MAX_FILE_BYTES


def read_objects(path: Path) -> tuple[list[dict[str, JsonValue]], bool]:
    """Return the objects in a file, and whether it holds them as a list. The path `-` is standard input."""
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise InvalidInputError(f"it is over the limit of {_MAX_FILE_BYTES} bytes")
        content = _parse(data.decode(json.detect_encoding(data)), path.suffix.lower())
        items = content if isinstance(content, list) else [content]
        if content is None or not 0 < len(items) <= MAX_SUBMISSIONS:
            raise InvalidInputError(f"it should hold from 1 to {MAX_SUBMISSIONS} objects")
        return _as_json_objects(items, listed=content is items), content is items
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeDecodeError as error:
        cause = f"byte {error.start} is not UTF-8"
    except RecursionError:
        cause = "it is nested too deeply"
    except InvalidInputError as error:
        cause = str(error)
    raise invalid_file(path, cause)


def invalid_file(path: Path, cause: str) -> SubmissionError:
    return SubmissionError("invalid_file", f"{path}: {cause}.", "Give a JSON or YAML object, saved as UTF-8.")


def _parse(text: str, suffix: str) -> object:
    if suffix == ".json" or (suffix not in (".yaml", ".yml") and text.lstrip().startswith(("{", "["))):
        try:
            return json.loads(text)
        except ValueError as error:
            raise InvalidInputError(f"it is not JSON: {error}") from None
    documents = yaml_documents(text)
    return documents[0] if len(documents) == 1 else documents or None


def _as_json_objects(items: list[Any], listed: bool) -> list[dict[str, JsonValue]]:
    objects = []
    texts = as_json(items, _MAX_EXPANDED)
    for number, item in enumerate(items, 1):
        where = f"item {number}" if listed else "it"
        if not isinstance(item, dict):
            raise InvalidInputError(f"{where} should be an object")
        try:
            text = next(texts)
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"{where} cannot be sent as JSON: {error}") from None
        objects.append(load_object(text.encode(), _MAX_EXPANDED))
    return objects
