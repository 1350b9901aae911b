"""Records the public surface in tests/data/surface.txt. It only ever adds lines, and a test fails if one is gone."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from typer.main import get_command

import seatrial
from scripts import asyncapi, settings_tables
from seatrial import testing
from seatrial_cli.main import app
from seatrial_common.contract.hardware import HardwareProfile
from seatrial_common.contract.predict import PredictorConfig
from seatrial_gateway.openapi import document
from seatrial_gateway.server import OPERATIONS
from seatrial_predictor.routes import Routes

PATH = Path(__file__).parent.parent / "tests" / "data" / "surface.txt"


def current() -> set[str]:
    events = json.loads(asyncapi.render())
    api = document(OPERATIONS)
    profile = HardwareProfile.model_json_schema()
    schemas = {
        **events["components"]["schemas"],
        **api["components"]["schemas"],
        **profile["$defs"],
        "HardwareProfile": profile,
    }
    routes = Routes(PredictorConfig(artifact="")).app().router.routes()
    return {
        *(f"subject {channel['address']}" for channel in events["channels"].values()),
        *(f"action {action}" for action in events["channels"]["Requested"]["parameters"]["action"]["enum"]),
        *(f"field {name}.{field}" for name, schema in schemas.items() for field in schema.get("properties", {})),
        *(f"value {name}.{value}" for name, schema in schemas.items() for value in schema.get("enum", [])),
        *(f"gateway {each.method} {each.path}" for each in OPERATIONS),
        *(f"predictor {each.method} {each.resource.canonical}" for each in routes if each.resource),
        *(f"setting {name}" for name in re.findall(r"^\| `(SEATRIAL_\w+)`", settings_tables.render(), re.MULTILINE)),
        *_commands("seatrial", get_command(app)),
        *(f"value StageName.{name}" for name in events["channels"]["Outcome"]["parameters"]["stage"]["examples"]),
        *_python(seatrial),
        *_python(testing),
    }


def _commands(name: str, command: Any) -> Iterator[str]:
    yield f"command {name}"
    for parameter in command.params:
        yield from (f"command {name} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for verb, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {verb}", inner)


def _python(module: ModuleType) -> Iterator[str]:
    """Each exported name, with the parameters of a function, and the members of a class with theirs."""
    for name in module.__all__:
        yield f"python {(path := f'{module.__name__}.{name}')}"
        yield from _parameters(path, value := getattr(module, name))
        if inspect.isclass(value):
            ours = [each for each in value.__mro__ if each.__module__.startswith("seatrial")]
            for member in {it for each in ours for it in (*vars(each), *inspect.get_annotations(each))}:
                if not member.startswith("_") and member not in ("model_config", "model_post_init"):
                    yield f"python {path}.{member}"
                    yield from _parameters(f"{path}.{member}", getattr(value, member, None))


def _parameters(path: str, value: object) -> Iterator[str]:
    """One that can be given by position is recorded with its position."""
    for place, each in enumerate(inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()):
        if each.name != "self":
            yield f"python {path}({each.name}{f' at {place}' if each.kind is each.POSITIONAL_OR_KEYWORD else ''})"


def recorded() -> set[str]:
    return set(PATH.read_text(encoding="utf-8").splitlines()) if PATH.exists() else set()


if __name__ == "__main__":
    PATH.write_text("".join(f"{line}\n" for line in sorted(recorded() | current())), encoding="utf-8")
