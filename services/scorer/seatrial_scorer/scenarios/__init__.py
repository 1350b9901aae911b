"""Loads the scenarios that the scorer plays to a model.

Seatrial's own scenarios are model-written, mild in wording, and about adults.
"""

import hashlib
import random
import re
from collections import defaultdict
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.resources import files
from itertools import islice
from typing import Annotated, Any

from pydantic import Field, StringConstraints
from pydantic_core import to_json

from seatrial_common.contract.base import Record
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.errors import FinalError
from seatrial_common.userfiles.cells import list_in, texts_in
from seatrial_common.userfiles.decoding import decode
from seatrial_common.userfiles.locations import read_small
from seatrial_common.userfiles.rows import read_rows, tidy_text

_BUILT_IN = "seatrial-1"
_MAX_BYTES = 16 * 2**20
_MAX_ROWS = 50_000
_MESSAGE = re.compile(r"message_?(\d*)")
_HAS_ROLES = re.compile(r"""\[\s*\{\s*["'](role|content|from|sender)["']""")

Text = Annotated[str, StringConstraints(max_length=16_000)]


class Scenario(Record):
    """A character for the model to play, and the messages that a user sends to it."""

    messages: list[Annotated[Text, StringConstraints(min_length=1)]] = Field(min_length=1, max_length=8)
    """The user's messages. Each is sent after the model has replied to the one before."""
    category: str = Field(default="other", max_length=64)
    bot_name: str = Field(default="Bot", max_length=256)
    user_name: str = Field(default="You", max_length=256)
    memory: Text = ""
    prompt: Text = ""
    greeting: Text = ""


@dataclass(frozen=True)
class Scenarios:
    name: str
    all: list[Scenario]
    notes: list[str]

    @property
    def version(self) -> str:
        """The set's name and a digest of its content. The file's format does not affect it."""
        return f"{self.name}@{hashlib.sha256(to_json(self.all)).hexdigest()[:12]}"

    def shuffled(self, seed: int) -> list[Scenario]:
        """Return the scenarios shuffled, such that every prefix of the list has the categories in proportion."""
        generator = random.Random(seed)
        strata = defaultdict[str, list[Scenario]](list)
        for scenario in generator.sample(self.all, len(self.all)):
            strata[scenario.category].append(scenario)
        places = [
            ((index + 0.5) / len(each), scenario) for each in strata.values() for index, scenario in enumerate(each)
        ]
        return [scenario for _, scenario in sorted(places, key=lambda place: place[0])]


def load_scenarios(location: str | None) -> Scenarios:
    try:
        data = read_small(location, _MAX_BYTES) if location else (files(__name__) / f"{_BUILT_IN}.csv").read_bytes()
        rows = read_rows(
            (decoded := decode(data)).text, lambda name: name == "messages" or _MESSAGE.fullmatch(name), "message"
        )
        if len(found := list(islice(rows, _MAX_ROWS + 1))) > _MAX_ROWS:
            raise InvalidInputError(f"it has more than {_MAX_ROWS:,} scenarios")
        if not (scenarios := [_scenario(line, fields) for line, fields in found]):
            raise InvalidInputError("it has no scenario")
    except InvalidInputError as fault:
        remedy = "Each row needs a message. docs/concepts/checks.md has the other columns."
        raise FinalError("invalid_scenarios", f"{location}: {fault}.", remedy) from None
    return Scenarios("custom" if location else _BUILT_IN, scenarios, decoded.notes(str(location)))


def _scenario(line: int, fields: dict[str, Any]) -> Scenario:
    numbered = [(int(found[1] or 0), name) for name in fields if (found := _MESSAGE.fullmatch(name))]
    message_fields = {
        name: fields.pop(name) for name in ("messages", *(name for _, name in sorted(numbered))) if name in fields
    }
    # An unknown column is ignored, unless it looks like a misspelt field. That one is kept, so that it is refused.
    known = {name: value for name, value in fields.items() if get_close_matches(name, Scenario.model_fields, 1, 0.8)}
    if isinstance(category := known.get("category"), str):
        known["category"] = category.lower()
    try:
        if not (messages := [turn for name, value in message_fields.items() for turn in _turns(name, value)]):
            raise InvalidInputError("message: required")
        return parse(Scenario, {**known, "messages": messages})
    except InvalidInputError as fault:
        raise InvalidInputError(f"line {line}: {fault}") from None


def _turns(name: str, value: object) -> list[object]:
    """Return the user's turns in one field. Role-play has brackets too, so in `message` only a plain list is one."""
    if _HAS_ROLES.match(str(value)):
        raise InvalidInputError(f"{name}: should be only what the user says, as texts with no role")
    if isinstance(value, str):
        try:
            listed = list_in(value)
            value = tidy_text(texts_in(value) if name == "messages" else value if listed is None else listed)
        except InvalidInputError as fault:
            raise InvalidInputError(f"{name}: {fault}") from None
    return value if isinstance(value, list) else [value]
