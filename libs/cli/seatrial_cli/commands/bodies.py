"""Builds a submission's body from command-line options and a file."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import typer
from pydantic import JsonValue

from seatrial_cli.commands.files import invalid_file, read_objects
from seatrial_cli.commands.options import resolve_repo


def submission_bodies(
    file: Path | None,
    repo: str | None,
    reward_repo: str | None,
    params: list[str] | None,
    fields: Mapping[str, JsonValue],
    labels: list[str] | None = None,
) -> tuple[list[dict[str, JsonValue]], bool]:
    """Return each submission in the file with the options applied over it, and whether the file holds a list."""
    if repo is None and file is None and not (fields.get("provider") or fields.get("model")):
        raise typer.BadParameter("name a model, or give --file", param_hint="REPO")
    bodies, listed = read_objects(file) if file else ([{}], False)
    if len(bodies) > 1 and fields.get("request_id"):
        raise typer.BadParameter("it would make the file's submissions one", param_hint="--request-id")
    repos = {"model_repo": repo and resolve_repo(repo), "reward_repo": reward_repo and resolve_repo(reward_repo)}
    merged: dict[str, Mapping[str, JsonValue]] = {
        "generation_params": generation_params(params),
        "labels": dict(_key_value_pairs(labels, "--label")),
    }
    for body in bodies:
        body.update({key: value for key, value in {**fields, **repos}.items() if value is not None})
        for key, given in merged.items():
            if given and isinstance(from_file := body.get(key, {}), dict):
                body[key] = {**from_file, **given}
    return bodies, listed


def formatter_of(typed: str | None) -> JsonValue:
    """Return the value of `--formatter`: the word `chat_template`, or the contents of the file that it names."""
    return typed if typed is None or typed == "chat_template" else read_body(Path(typed).expanduser())


def generation_params(pairs: list[str] | None) -> dict[str, JsonValue]:
    """Parse the `--param KEY=VALUE` options. A value is read as JSON if it can be, and otherwise as text."""
    params: dict[str, JsonValue] = {}
    for key, value in _key_value_pairs(pairs, "--param"):
        try:
            params[key.replace("-", "_")] = json.loads(value)
        except (ValueError, RecursionError):
            params[key.replace("-", "_")] = value
    return params


def read_body(path: Path) -> dict[str, JsonValue]:
    return single_object(read_objects(path)[0], path)


def single_object(objects: list[dict[str, JsonValue]], path: Path) -> dict[str, JsonValue]:
    if len(objects) > 1:
        raise invalid_file(path, f"it holds {len(objects)} objects, where one is wanted")
    return objects[0]


def _key_value_pairs(typed: list[str] | None, option: str) -> Iterator[tuple[str, str]]:
    for pair in typed or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"{pair!r} should be KEY=VALUE", param_hint=option)
        yield key.strip(), value
