"""Validates replies against JSON Schemas. Run as a module, it is the subprocess of `SchemaChecker`."""

import json
import re
import signal
import sys
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal, localcontext
from difflib import get_close_matches
from typing import Any

from jsonschema import FormatChecker, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

SCHEMA_SECONDS = 2
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_ANNOTATIONS = {"$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "default", "examples"}

# Only the formats that need no further package, so that a verdict is the same wherever the suite runs.
_FORMATS = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
_FORMATS.checks("date-time", raises=ValueError)(
    lambda value: not isinstance(value, str) or (datetime.fromisoformat(value.upper()) and "T" in value.upper())
)


class _Exact(Decimal):
    """A decimal number that prints as it was written. As floats, 19.99 would not be a multiple of 0.01."""

    def __repr__(self) -> str:
        return str(self)


def unfenced(reply: str) -> str:
    """Return the reply without the Markdown code fence around it, if it has one."""
    return fenced[1] if (fenced := _FENCED.fullmatch(reply)) else reply


def checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the schema, or raise ValueError if it is invalid or would ignore what its author asks for."""
    if "type" not in schema and isinstance(schema.get("schema"), dict):  # As OpenAI's response_format wraps it.
        schema = schema["schema"]
    try:
        schema = dict(json.loads(json.dumps(schema)))
        validator = validator_for(schema)
        validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"is no JSON Schema: {error.message[:200]}") from None
    except (RecursionError, OverflowError, TypeError, AttributeError):
        raise ValueError("is no JSON Schema, or is nested too deeply") from None
    keywords = validator.VALIDATORS.keys()
    typos = [key for key in _keys(schema) if key not in keywords and get_close_matches(key, keywords, 1, 0.85)]
    if ignored := typos or (not schema.keys() & keywords and sorted(schema.keys() - _ANNOTATIONS)):
        raise ValueError(f"{ignored[0][:64]} is no keyword of JSON Schema, so it would check nothing")
    return schema


def _keys(schema: Any) -> Iterator[str]:
    """Yield the keys of a schema and of the schemas within it."""
    if isinstance(schema, dict):
        yield from schema
        for part in DRAFT202012.subresources_of(schema):
            yield from _keys(part)


def schema_violation(schema_json: str, reply: str) -> str | None:
    """Describe how the reply fails the schema. This can take any time. No `$ref` is fetched."""
    schema = json.loads(schema_json, parse_float=_number)
    try:
        value = json.loads(unfenced(reply), parse_float=_number, parse_constant=int)
    except (ValueError, ArithmeticError, RecursionError):
        return "it is not JSON"
    validator = validator_for(schema)(schema, registry=Registry(), format_checker=_FORMATS)
    try:
        with localcontext(prec=10_000):
            error = best_match(validator.iter_errors(value))
    except (RecursionError, ArithmeticError):
        return "it is too deep or too large for the schema, or the schema refers to itself without end"
    return f"at {error.json_path}, {error.message}"[:2000] if error else None


def _number(written: str) -> int | Decimal:
    number = _Exact(written)
    return int(number) if number == number.to_integral_value() and number.adjusted() < 1000 else number


def _serve() -> None:
    """Answer each line of input. The timer counts processor time, and its signal ends the process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, SCHEMA_SECONDS)
        try:
            answer = {"fault": schema_violation(*json.loads(line))}
        except Unresolvable as unknown:
            answer = {"unknown_ref": unknown.ref[:200]}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
