"""Builds the JSON Schemas that constrain a reply, and checks strict tool calls against theirs."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai_chat import Function
from seatrial_models.configs import Json
from seatrial_predictor.front.calls.argument_types import ParameterSchema, resolve_reference
from seatrial_predictor.front.calls.literals import to_json

_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
"""The JSON's white space is fixed, because a small model may otherwise write nothing else."""
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_DATA_KEYWORDS = ("const", "enum", "default", "examples")
_FALLIBLE_KEYWORDS = (
    ("type",),
    ("pattern",),
    ("const", "enum"),
    ("default", "examples"),
    ("minimum", "exclusiveMinimum"),
    ("maximum", "exclusiveMaximum"),
    ("multipleOf",),
    ("minLength", "maxLength"),
    ("minItems", "maxItems"),
)
"""Even in lenient mode, llguidance fails on some values of these, such as a look-ahead or a 64-bit bound."""


def schema_for(functions: Sequence[Function], answer: Json | None) -> Json:
    """Return the schema of a reply that calls one of the functions, or is the answer.

    An answer's schema or a strict function's is refused if any of it cannot be enforced.
    """
    calls = [_call_of(function, f"call{number}") for number, function in enumerate(functions)]
    if answer is not None:
        _refuse_unless_enforced("response_format", answer)
        if not calls:
            return _with_options(answer, lenient=False)
    parts = {f"call{number}": _enforceable_parameters(function) for number, function in enumerate(functions)}
    parts |= {} if answer is None else {"answer": answer}
    either = [*calls, *([] if answer is None else [{"$ref": "#/$defs/answer"}])]
    definitions = {name: _moved(part, f"#/$defs/{name}") for name, part in parts.items()}
    return _with_options({"anyOf": either, "$defs": definitions}, lenient=True)


def validator_for(function: Function) -> Callable[[Json], bool]:
    """Compile a strict function's schema into a check of a call's arguments. An unenforceable one is refused."""
    parameters = _enforceable_parameters(function)
    tokenizer = LLTokenizer("byte")
    grammar = LLMatcher.grammar_from_json_schema(_with_options(parameters, lenient=False))
    unused_matcher = LLMatcher(tokenizer, grammar, log_level=0)

    def accepts(arguments: Json) -> bool:
        matcher = unused_matcher.deep_copy()
        return matcher.consume_tokens(tokenizer.tokenize_str(to_json(arguments))) and matcher.is_accepting()

    # The grammar takes keys only in the schema's order, which can differ between the branches of a union.
    return lambda arguments: accepts(arguments) or accepts(ParameterSchema(parameters).in_declared_order(arguments))


def _enforceable_parameters(function: Function) -> Json:
    """Return a function's schema. Unless it is strict, the keywords that llguidance cannot compile are left out."""
    parameters = _parameters(function)
    if function.strict:
        _refuse_unless_enforced(f"tools: {function.name}", parameters)
    elif _compile_error(parameters):
        relaxed: Json = _map_schemas(parameters, lambda schema: _relaxed(schema, parameters))
        return {"type": "object"} if _compile_error(relaxed) else relaxed
    return parameters


def _relaxed(schema: Json, root: Json) -> Json:
    """Return one level of a schema without the keywords that do not compile."""
    dropped = set[str]()
    for keywords in _FALLIBLE_KEYWORDS:
        if (alone := {key: schema[key] for key in keywords if key in schema}) and _compile_error(alone):
            dropped.update(keywords)
    patterns = schema.get("patternProperties")
    if isinstance(patterns, dict) and _compile_error({"patternProperties": dict.fromkeys(patterns, True)}):
        dropped.update(("patternProperties", "additionalProperties"))
    if resolve_reference(root, schema.get("$ref")) is None:
        dropped.add("$ref")
    return {key: value for key, value in schema.items() if key not in dropped}


def _parameters(function: Function) -> Json:
    """Return a function's schema, which allows only the arguments that it names unless it says otherwise."""
    schema = _map_schemas(function.parameters or {"properties": {}}, _with_null)
    is_closed = "properties" in schema and not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
    return {"type": "object", **({"additionalProperties": False} if is_closed else {}), **schema}


def _call_of(function: Function, definition: str) -> Json:
    properties = {"name": {"const": function.name}, "arguments": {"$ref": f"#/$defs/{definition}"}}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _with_null(schema: Json) -> Json:
    """Restate OpenAPI's `nullable`, which llguidance ignores."""
    if schema.get("nullable") is not True or not isinstance(schema.get("type"), str):
        return schema
    choices = {"enum": [*schema["enum"], None]} if isinstance(schema.get("enum"), list) else {}
    return {**schema, "type": [schema["type"], "null"], **choices}


def _moved(schema: Json, place: str) -> Any:
    """Rewrite a schema's references, which begin at its root, for its new place within another schema."""

    def move(part: Json) -> Json:
        target = part.get("$ref")
        is_pointer = isinstance(target, str) and target.split("/")[0] == "#"
        return {**part, "$ref": place + part["$ref"][1:]} if is_pointer else part

    return _map_schemas({key: value for key, value in schema.items() if key not in ("$id", "$schema")}, move)


def _map_schemas(schema: Any, change: Callable[[Json], Json]) -> Any:
    """Apply a change to a schema and to each schema within it. A property may have the name of a keyword."""
    if isinstance(schema, list):
        return [_map_schemas(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    changed = dict(change(schema))
    for key, value in changed.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            changed[key] = {name: _map_schemas(each, change) for name, each in value.items()}
        elif key not in _DATA_KEYWORDS:
            changed[key] = _map_schemas(value, change)
    return changed


def _with_options(schema: Json, lenient: bool) -> Json:
    """Add llguidance's options, which both engines read. If `lenient`, it skips keywords that it cannot enforce."""
    return {**schema, "x-guidance": {**_LAYOUT, "lenient": lenient}}


def _compile_error(schema: Json, lenient: bool = True) -> str | None:
    try:
        grammar = LLMatcher.grammar_from_json_schema(_with_options(schema, lenient))
    except ValueError as error:
        return str(error)
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar)
    return " ".join(messages[0].split()) if failed else None


def _refuse_unless_enforced(field: str, schema: Json) -> None:
    if error := _compile_error(schema, lenient=False):
        raise InvalidInputError(f"{field}: its schema cannot be enforced: {textwrap.shorten(error, 400)}")
