"""Records in tests/data/surface.txt the parts of the public surface that the user docs show.

A test fails when the code no longer has a recorded line. Running this script keeps such a line for as long as the docs
show it, so a documented thing cannot disappear unnoticed.
"""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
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
from seatrial_predictor.server import Server

ROOT = Path(__file__).parent.parent
PATH = ROOT / "tests" / "data" / "surface.txt"
_NOT_USER_DOCS = ("architecture.md", "benchmarks.md")


def current() -> set[str]:
    """Return a line for each subject, field, route, setting, flag and Python name that the code has now."""
    events = json.loads(asyncapi.render())
    api = document(OPERATIONS)
    profile = HardwareProfile.model_json_schema()
    schemas = {
        **events["components"]["schemas"],
        **api["components"]["schemas"],
        **profile["$defs"],
        "HardwareProfile": profile,
    }
    routes = Server(PredictorConfig(artifact="")).app().router.routes()
    return {
        *(f"subject {channel['address']}" for channel in events["channels"].values()),
        *(f"action {action}" for action in events["channels"]["Requested"]["parameters"]["action"]["enum"]),
        *(f"field {name}.{field}" for name, schema in schemas.items() for field in schema.get("properties", {})),
        *(f"value {name}.{value}" for name, schema in schemas.items() for value in schema.get("enum", [])),
        *(f"gateway {each.method} {each.path}" for each in OPERATIONS),
        *(
            f"predictor {each.method} {each.resource.canonical}"
            for each in routes
            if each.resource and each.method != "HEAD"
        ),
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


def user_docs() -> list[str]:
    """Return the text of each page and example that is written for users."""
    paths = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.*")]
    return [
        path.read_text(encoding="utf-8") if path.suffix == ".md" else f"```\n{path.read_text(encoding='utf-8')}```"
        for path in paths
        if path.name not in _NOT_USER_DOCS
    ]


def documented(lines: Iterable[str], pages: Iterable[str]) -> set[str]:
    """Return the lines whose names all appear on one page, in code spans or code blocks."""
    code = [" ".join(re.findall(r"```.*?```|`[^`]+`", page, re.DOTALL)) for page in pages]
    words = [set(re.findall(r"[\w-]+", text)) for text in code]
    return {line for line in lines if any(map(_names_in(line).issubset, words))}


def _names_in(line: str) -> set[str]:
    """Return the names that a page must show to document this line."""
    kind, _, name = line.partition(" ")
    if kind in ("field", "value"):
        name = name.partition(".")[2]  # The docs describe a body without naming its schema.
    elif kind == "python":
        # They promise every exported name, and show a class's members without naming the class.
        name = re.sub(r"^seatrial\.(testing\.)?([A-Z]\w*)?| at \d+", "", name)
    elif kind == "command":
        name = name.removeprefix("seatrial")
    elif kind in ("gateway", "predictor"):
        name = name.partition(" ")[2]  # They often give a path without its method.
    return set(re.findall(r"[\w-]+", re.sub(r"\{\w+\}", "", name)))


def recorded() -> set[str]:
    return set(PATH.read_text(encoding="utf-8").splitlines()) if PATH.exists() else set()


def main() -> None:
    before, now = recorded(), current()
    kept = documented(before | now, user_docs())
    for line in sorted(before - now - kept):
        print(f"Gone from the code and the docs, so CHANGELOG.md may need an upgrade step: {line}")
    PATH.write_text("".join(f"{line}\n" for line in sorted(kept)), encoding="utf-8")


if __name__ == "__main__":
    main()
