"""Turns what was typed, and a file, into the body of an event."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

import typer
from pydantic import JsonValue

from seatrial_cli.commands.options import resolve_repo
from seatrial_common.contract.inbound import MAX_EVENT_BYTES, InvalidInputError, load_object
from seatrial_common.errors import SubmissionError

_MAX_FILE_BYTES = 8 * MAX_EVENT_BYTES  # Room for indentation and a wider encoding.


def submission_body(
    file: Path | None,
    repo: str | None,
    reward_repo: str | None,
    params: list[str] | None,
    fields: Mapping[str, JsonValue],
) -> dict[str, JsonValue]:
    if repo is None and file is None:
        raise typer.BadParameter("name a model, or give --file", param_hint="REPO")
    body = read_body(file) if file else {}
    typed = {
        **fields,
        "model_repo": repo and resolve_repo(repo),
        "reward_repo": reward_repo and resolve_repo(reward_repo),
    }
    body.update({key: value for key, value in typed.items() if value is not None})
    if params and isinstance(from_file := body.get("generation_params", {}), dict):
        body["generation_params"] = from_file | generation_params(params)
    return body


def formatter_of(typed: str | None) -> JsonValue:
    return typed if typed is None or typed == "chat_template" else read_body(Path(typed).expanduser())


def generation_params(pairs: list[str] | None) -> dict[str, JsonValue]:
    params: dict[str, JsonValue] = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"{pair!r} should be KEY=VALUE", param_hint="--param")
        try:
            params[key.strip().replace("-", "_")] = json.loads(value)
        except (ValueError, RecursionError):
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
