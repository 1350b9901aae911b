"""Parses the values that models write: JSON, Python's literals, and Gemma's variant of JSON.

One grammar takes all three, because models mix them. It never completes or repairs a value that is cut short.
"""

import json
import re
from collections.abc import Callable
from typing import Any, Self

from seatrial_models.configs import Json

_MAX_DEPTH = 100
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_CONSTANT = re.compile(rf"({'|'.join(_CONSTANTS)})\b", re.IGNORECASE | re.ASCII)
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_RAW_STRING = re.compile(r'<\|"\|>(.*?)<\|"\|>(?=\s*[,:}\]])', re.DOTALL)
# An apostrophe within a word does not end a string in single quotes.
_STRING = re.compile(r"""("{3}|'{3}|"|')((?:\\.|(?<=\w)'(?=\w)|(?!\1)[^\\])*+)\1""", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U000[0-9a-fA-F]{5}|.)", re.DOTALL)
_CONTROL_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_BARE_KEY = re.compile(r"[\w$@][\w$@./ -]*")
_SPACE = re.compile(r"\s*")


class WrittenFloat(float):
    """A number that keeps its digits, of which a float may hold too few."""

    digits: str

    def __new__(cls, digits: str) -> Self:
        number = super().__new__(cls, digits)
        number.digits = digits
        return number


class LiteralParser:
    """Reads from a position in a text, and moves past what it has read. Malformed input raises `ValueError`."""

    def __init__(self, text: str, position: int = 0) -> None:
        self._text = text
        self.position = position

    def value(self, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError("the value is nested too deeply")
        if self._skip("{"):
            return self.pairs(":", "}", depth)
        if self._skip("["):
            return self._items(lambda: self.value(depth + 1), "]")
        if self._skip("("):
            return self._items(lambda: self.value(depth + 1), ")")
        if number := self._match(_NUMBER):
            return WrittenFloat(number[0]) if any(number.groups()) else int(number[0])
        if constant := self._match(_CONSTANT):
            return _CONSTANTS[constant[0].lower()]
        return self._string()

    def pairs(self, separator: str, closer: str, depth: int = 0) -> Json:
        """Read the members of an object, or the keyword arguments of a Python call, up to the closing bracket."""

        def pair() -> tuple[str, Any]:
            bare = self._match(_BARE_KEY)
            key = bare[0].rstrip() if bare else self._string()
            self._expect(separator)
            return key, self.value(depth + 1)

        return without_conflicts(self._items(pair, closer))

    def _items(self, read_item: Callable[[], Any], closer: str) -> list[Any]:
        items = []
        while not self._skip(closer):
            items.append(read_item())
            if not self._skip(","):
                self._expect(closer)
                break
        return items

    def _string(self) -> str:
        if raw := self._match(_RAW_STRING):
            return raw[1]
        if quoted := self._match(_STRING):
            return _unescape(quoted[2])
        raise ValueError("expected a value")

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.position):
            self.position = found.end()
        return found

    def _skip(self, punctuation: str) -> bool:
        self._match(_SPACE)
        found = self._text.startswith(punctuation, self.position)
        self.position += found
        return found

    def _expect(self, punctuation: str) -> None:
        if not self._skip(punctuation):
            raise ValueError(f"expected {punctuation}")


def parse_literal(text: str) -> Any:
    """Parse a text that holds one value and nothing else."""
    parser = LiteralParser(text)
    value = parser.value()
    if text[parser.position :].strip():
        raise ValueError("text follows the value")
    return value


def without_conflicts(pairs: list[tuple[str, Any]]) -> Json:
    """Make an object of the pairs. A key with two different values is an error, since either could be meant."""
    members = dict(pairs)
    if any(members[key] != value for key, value in pairs):
        raise ValueError("a key has two values")
    return members


def to_json(value: Any) -> str:
    """Like `json.dumps`, but each number has the digits that the model wrote."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_json(key)}: {to_json(member)}" for key, member in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_json, value)) + "]"
    return value.digits if isinstance(value, WrittenFloat) else json.dumps(value, ensure_ascii=False)


def _unescape(body: str) -> str:
    r"""An unknown escape stays, as in `\d+`. Beside a known one, as in `C:\dir\new`, the meaning is not plain."""

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        if len(code) > 1:
            return chr(int(code[1:], 16))
        return code if code in "\\/'\"" else _CONTROL_ESCAPES.get(code, escape[0])

    codes = {code for code in _ESCAPE.findall(body) if len(code) == 1} - set("/'\"")
    known = codes & {*_CONTROL_ESCAPES, "\\"}
    if known and known != codes:
        raise ValueError("only some backslashes are escapes")
    # The round trip joins the surrogate pairs of JSON's escapes, and refuses half of one.
    return _ESCAPE.sub(character, body).encode("utf-16", "surrogatepass").decode("utf-16")
