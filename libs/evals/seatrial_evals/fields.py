"""Turns one record of a suite's file into a case, so that each check means the same in every format."""

import re
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.userfiles.cells import list_in, structure_in, texts_in, unclear_list
from seatrial_common.userfiles.rows import Cell, tidy_text
from seatrial_evals.cases import Case

TEXT_CHECKS = ("exact", "contains", "not_contains", "regex")
_SYNONYMS = {"input": "prompt", "question": "prompt", "expected": "exact"}
_CONVERSATION = re.compile(r"""\[\s*\{\s*["'](?:role|content)["']""")
_SEPARATED = re.compile(r"""[\w.!?] *[|;\n] *\w|["'], *["']""")


@lru_cache(1024)
def field_for(name: str) -> str | None:
    """Return the field of `Case` that a column's name stands for, or None for a column that is not read.

    A name that looks like a misspelt field is returned unchanged, so that validation refuses it.
    """
    if name == "id" or name in _SYNONYMS:
        return _SYNONYMS.get(name, name)
    is_near = get_close_matches(name, Case.model_fields.keys() - {"id"}, 1, 0.8)  # `idx` and `uid` are not typos.
    return name if is_near and not name.endswith("_id") else None


def read_case(place: str, number: int, fields: dict[str, Any]) -> Case:
    known: dict[str, Any] = {}
    try:
        for name, value in fields.items():
            field = field_for(name)
            if field == "prompt" and isinstance(value, list | Cell) and _CONVERSATION.match(str(value)):
                field = "messages"
            if field in known:
                raise InvalidInputError(f"{field} is there twice, under two names")
            if field and (value := _convert(field, value)) != "":
                known[field] = value
        return parse(Case, {"id": f"case {number}", **known})
    except InvalidInputError as fault:
        raise InvalidInputError(f"{place}: {fault}") from None


def _convert(field: str, value: Any) -> Any:
    """Convert a value from a file to the type that its field expects."""
    if not isinstance(value, str):
        return value
    try:
        if field in TEXT_CHECKS:
            return _texts(field, value)
        if not value.strip():
            return ""
        if field in ("messages", "json_schema"):
            return structure_in(value)
    except InvalidInputError as fault:
        raise InvalidInputError(f"{field}: {fault}") from None
    is_prose = field in ("prompt", "system", "rubric") and not isinstance(value, Cell)
    return value if is_prose or field in ("number", "tolerance") else tidy_text(value)


def _texts(field: str, value: str) -> list[str]:
    """Return the texts of a check. A list that was taken for one text would let `not_contains` pass every reply."""
    if not isinstance(value, Cell):
        if field == "not_contains" and list_in(value):
            raise unclear_list()
        return [value]
    if field == "regex":  # Brackets are a pattern's own notation, so only a list of quoted patterns is a list.
        listed = list_in(value)
        return [value] if listed is None else listed
    texts = texts_in(value)
    if field == "not_contains" and texts == [value] and _SEPARATED.search(value):
        raise unclear_list()
    return texts
