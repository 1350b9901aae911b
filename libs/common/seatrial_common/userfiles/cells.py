"""Reads the lists and objects that people and programs write into one cell of a table."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from seatrial_common.contract.inbound import InvalidInputError

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)
_ITEMS = rf"\s*+(?:(?:{_QUOTED.pattern})[\s,]*+)"
_LIST = re.compile(rf"\[{_ITEMS}*+\s*\]|\{{{_ITEMS}++\}}|c?\({_ITEMS}++(?<!['\"])\)|c?\({_ITEMS}{{2,}}+\)", re.DOTALL)
_LIKE_A_LIST = re.compile(
    r"\[\s*+(?:['\"\u2018\u201c{].*|[\d.-]+\s*\]|[^\],]*+,.*\])|\{[^:{},]*+,[^:{}]*+\}", re.DOTALL
)


def list_in(cell: str) -> list[str] | None:
    """Return the texts of a list as JSON, Python, NumPy or R writes it, or None if the cell holds no such list."""
    return [structure_in(item) for item in _QUOTED.findall(cell)] if _LIST.fullmatch(cell.strip()) else None


def texts_in(cell: str) -> list[str]:
    """Return the cell's list, or else its one text. A cell that could be either is refused."""
    if (texts := list_in(cell)) is not None:
        return texts
    if _LIKE_A_LIST.fullmatch(cell.strip()):
        raise unclear_list()
    return [cell]


def unclear_list() -> InvalidInputError:
    return InvalidInputError('it could be a list or one text; write a list as ["a", "b"], and one text as ["the text"]')


def structure_in(cell: str) -> Any:
    """Parse a value as JSON writes it, or as pandas does, which is Python's notation. No code is run."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell, strict=False)
    faults = suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
    with faults, warnings.catch_warnings(action="ignore"):  # The backslash in '\d' stays, as its author means it to.
        return ast.literal_eval(cell.strip())
    raise InvalidInputError("it is not JSON")
