"""Gives a call's arguments the types that the tool's JSON Schema declares.

A value is converted only where that loses nothing. Otherwise it stays as it was written, for the client to judge.
The schema comes from a request, so any keyword may have the wrong shape, and references may form cycles.
"""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from seatrial_models.configs import Json
from seatrial_predictor.front.calls.literals import WrittenFloat, parse_literal, to_json

_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    WrittenFloat: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_ANY_TYPE = frozenset(_TYPE_NAMES.values())


class Unquoted(str):
    """A value that stood between tags, so that only its schema can say whether it is a string."""


class ParameterSchema:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._types_by_id: dict[int, frozenset[str]] = {}

    @property
    def names(self) -> list[str]:
        return _property_names(self._expand([self._root]))

    def typed(self, arguments: Json) -> Json:
        """Return the arguments with their declared types."""
        return dict(self._convert(arguments, [self._root], in_order=False))

    def in_declared_order(self, arguments: Json) -> Json:
        """Return the arguments with the keys of each object in the schema's order."""
        return dict(self._convert(arguments, [self._root], in_order=True))

    def _convert(self, value: Any, schemas: list[Any], in_order: bool) -> Any:
        """The value may follow any one of the schemas. With none, it may have any type."""
        types = _ANY_TYPE.intersection(frozenset().union(*map(self._types, schemas)) or _ANY_TYPE)
        parts = self._expand(schemas)
        if isinstance(value, str):
            value = _from_text(value, types, [choice for part in parts for choice in _choices(part)])
        if isinstance(value, list):
            return [self._convert(item, _item_schemas(parts, at), in_order) for at, item in enumerate(value)]
        if isinstance(value, dict):
            parts = [part for part in parts if not _is_ruled_out(part, value)] or parts
            keys = [key for key in _property_names(parts) if key in value] if in_order else []
            return {
                key: self._convert(value[key], _member_schemas(parts, key), in_order)
                for key in dict.fromkeys([*keys, *value])
            }
        return _from_scalar(value, types)

    def _types(self, schema: Any) -> frozenset[str]:
        """Return the JSON types that a schema allows."""
        if not isinstance(schema, dict):
            return _ANY_TYPE
        if id(schema) in self._types_by_id:
            return self._types_by_id[id(schema)]
        self._types_by_id[id(schema)] = _ANY_TYPE  # This ends a cycle of references.
        declared = {name for name in _ANY_TYPE if name == schema.get("type") or name in _list(schema, "type")}
        limits = [declared, {_TYPE_NAMES[type(choice)] for choice in _choices(schema)}]
        limits += [set(self._types(each)) for each in (self._target(schema), *_list(schema, "allOf"))]
        limits += [set().union(*map(self._types, _list(schema, union))) for union in ("anyOf", "oneOf")]
        types = _ANY_TYPE.intersection(*(each | {"integer"} if "number" in each else each for each in limits if each))
        self._types_by_id[id(schema)] = types | {"null"} if schema.get("nullable") is True else types
        return self._types_by_id[id(schema)]

    def _expand(self, schemas: list[Any]) -> list[Json]:
        """Return the schemas, and all that they refer to or combine."""
        parts: dict[int, Json] = {}
        queue = list(schemas)
        for schema in queue:
            if isinstance(schema, dict) and id(schema) not in parts:
                parts[id(schema)] = schema
                queue += [
                    self._target(schema),
                    *_list(schema, "allOf"),
                    *_list(schema, "anyOf"),
                    *_list(schema, "oneOf"),
                ]
        return list(parts.values())

    def _target(self, schema: Json) -> Any:
        return resolve_reference(self._root, schema.get("$ref"))


def resolve_reference(root: Json, reference: object) -> Any:
    """Return the part of a schema that a local `$ref` points to, or None."""
    if not isinstance(reference, str) or reference.split("/")[0] != "#":
        return None
    target: Any = root
    try:
        for step in unquote(reference).split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return target


def _from_text(text: str, types: frozenset[str], choices: list[Any]) -> Any:
    unquoted = isinstance(text, Unquoted)
    if text in choices or ("string" in types and not unquoted):
        return str(text)
    if (trimmed := text.strip().strip('"')) in choices:
        return trimmed
    if "string" not in types and re.fullmatch(r"\s*[+-]?[0-9]{1,100}\s*", text):
        value = int(text)
        return value if unquoted or "integer" in types else str(text)
    with suppress(ValueError):
        value = parse_literal(text)
        if "string" in types:
            is_exact = text == text.strip().removeprefix("(") and (value is not None or text in ("null", "None"))
            return value if is_exact and _TYPE_NAMES[type(value)] in types - {"string"} else str(text)
        value = _from_text(value, types, choices) if isinstance(value, str) else _from_scalar(value, types)
        if unquoted or _TYPE_NAMES[type(value)] in types:
            return value
    return str(text)


def _from_scalar(value: Any, types: frozenset[str]) -> Any:
    if _TYPE_NAMES[type(value)] in types or not isinstance(value, int | float):
        return value
    if "integer" in types and (whole := re.fullmatch(r"(-?\d{1,100})\.0+", to_json(value))):
        return int(whole[1])
    if "boolean" in types and to_json(value) in ("0", "1"):
        return bool(value)
    return to_json(value) if "string" in types else value


def _is_ruled_out(schema: Json, members: Json) -> bool:
    """Say whether a member that tells a union's branches apart, such as `kind`, names another branch."""
    choices = {key: _choices(member) for key, member in _properties(schema).items() if isinstance(member, dict)}
    return any(
        choices.get(key) and isinstance(value, str) and value not in choices[key] for key, value in members.items()
    )


def _member_schemas(parts: list[Json], key: str) -> list[Any]:
    named = [_properties(part)[key] for part in parts if key in _properties(part)]
    return named or [part["additionalProperties"] for part in parts if part.get("additionalProperties")]


def _item_schemas(parts: list[Json], index: int) -> list[Any]:
    tuples = [_list(part, "prefixItems") or _list(part, "items") for part in parts]
    return [each[index] for each in tuples if index < len(each)] or [part["items"] for part in parts if "items" in part]


def _property_names(parts: list[Json]) -> list[str]:
    return [name for part in parts for name in _properties(part)]


def _properties(schema: Json) -> Json:
    return schema["properties"] if isinstance(schema.get("properties"), dict) else {}


def _choices(schema: Json) -> list[Any]:
    return [schema["const"]] if "const" in schema else _list(schema, "enum")


def _list(schema: Json, keyword: str) -> list[Any]:
    return schema[keyword] if isinstance(schema.get(keyword), list) else []
