"""Compares two replies as far as that is possible without a judge. Nothing here does I/O."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import regex
from pydantic import JsonValue
from pydantic_core import from_json

from seatrial_common.contract.backtests import ReplyKind
from seatrial_evals.schemas import unfenced
from seatrial_evals.typography import plain
from seatrial_inference.thoughts import read_message

_LABEL_WORDS = 3
_LABEL_CHARACTERS = 48
_PROSE_WORDS = 8
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]+")

Match = Literal["same", "different", "reworded", "unknown"]
"""`reworded` is different unless a judge says otherwise. `unknown` is free text, which only a judge can compare."""


@dataclass(frozen=True)
class Reply:
    """An assistant's message without its thinking and without the ids of its calls."""

    text: str
    calls: tuple[tuple[str, JsonValue], ...] = ()
    """The name and the parsed arguments of each tool call."""

    @classmethod
    def of(cls, message: Mapping[str, Any]) -> Self:
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = tuple((str(each["name"]), _arguments(each.get("arguments"))) for each in functions)
        return cls(read_message(dict(message)).answer.strip(), calls)

    @property
    def is_empty(self) -> bool:
        return not (self.calls or plain(self.text).strip())

    @property
    def kind(self) -> ReplyKind:
        if self.calls:
            return "tool_calls"
        if _document(self.text) is not None:
            return "json"
        return "label" if len(self.text) <= _LABEL_CHARACTERS and _words(self.text) <= _LABEL_WORDS else "text"

    def __str__(self) -> str:
        calls = (f"{name}({json.dumps(arguments, ensure_ascii=False)})" for name, arguments in self.calls)
        return "\n".join(filter(None, [self.text, *calls]))


def match(reply: Reply, right: Reply) -> Match:
    """Compare a reply with the right one. The order of keys and of parallel calls does not matter."""
    if reply.calls or right.calls:
        return _match_values(_sorted_calls(reply), _sorted_calls(right))
    if right.kind == "json":
        return _match_values(_document(reply.text), _document(right.text))
    if right.kind == "label":
        return "same" if _label(reply.text) == _label(right.text) else "reworded"
    return "same" if plain(reply.text).split() == plain(right.text).split() else "unknown"


def _match_values(value: JsonValue, right: JsonValue) -> Match:
    if isinstance(value, dict) and isinstance(right, dict) and value.keys() == right.keys():
        value, right = [value[key] for key in right], list(right.values())
    if isinstance(value, list) and isinstance(right, list) and len(value) == len(right):
        matches = set(map(_match_values, value, right))
        return "different" if "different" in matches else "reworded" if "reworded" in matches else "same"
    if value == right and isinstance(value, bool) == isinstance(right, bool):
        return "same"
    is_prose = isinstance(value, str) and isinstance(right, str) and min(_words(value), _words(right)) >= _PROSE_WORDS
    return "reworded" if is_prose else "different"


def _sorted_calls(reply: Reply) -> JsonValue:
    def canonical(call: tuple[str, JsonValue]) -> str:
        return json.dumps(json.loads(json.dumps(call), parse_int=float), sort_keys=True)

    return [[name, arguments] for name, arguments in sorted(reply.calls, key=canonical)]


def _arguments(given: JsonValue) -> JsonValue:
    if not isinstance(given, str):
        return given or {}
    parsed = _document(given.strip() or "{}")
    return given if parsed is None else parsed


def _document(text: str) -> JsonValue:
    """Return the object or array that the text holds, or None."""
    try:
        value = from_json(unfenced(text), allow_inf_nan=False)
    except (ValueError, TypeError):
        return None
    return value if isinstance(value, dict | list) else None


def _label(text: str) -> list[str]:
    return plain(text).casefold().rstrip(".!\u3002").strip("\"'`*").rstrip(".").split() or [text]


def _words(text: str) -> int:
    return len(_WORD.findall(text))
