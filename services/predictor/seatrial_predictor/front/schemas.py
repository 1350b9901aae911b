"""The JSON Schemas that a reply is held to."""

import json
from collections.abc import Sequence
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai_chat import Function
from seatrial_models.configs import Json

_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
"""With free white space, a small model may write nothing else."""


def schema_for(functions: Sequence[Function], answer: Json | None) -> Json:
    """A call of one of the functions, or the answer. One that cannot be enforced is refused by its field's name."""
    calls = [_call_of(function, f"call{number}") for number, function in enumerate(functions)]
    if answer is not None:
        _refuse_unless_enforced("response_format", whole := _with_options(answer, lenient=False))
        if not calls:
            return whole
    for function in functions:
        _refuse_unless_enforced(f"tools: {function.name}", _with_options(_parameters(function), not function.strict))
    parts = {f"call{number}": _parameters(function) for number, function in enumerate(functions)}
    parts |= {} if answer is None else {"answer": answer}
    either = [*calls, *([] if answer is None else [{"$ref": "#/$defs/answer"}])]
    definitions = {name: _moved(part, f"#/$defs/{name}") for name, part in parts.items()}
    return _with_options({"anyOf": either, "$defs": definitions}, lenient=True)


def follows(arguments: Json, function: Function) -> bool:
    """It errs toward no: the keys must also be in the schema's order."""
    tokenizer = LLTokenizer("byte")
    grammar = LLMatcher.grammar_from_json_schema(_with_options(_parameters(function), lenient=False))
    matcher = LLMatcher(tokenizer, grammar, log_level=0)
    written = tokenizer.tokenize_str(json.dumps(arguments, ensure_ascii=False))
    return matcher.consume_tokens(written) and matcher.is_accepting()


def _parameters(function: Function) -> Json:
    """Only the arguments that it names, unless it says otherwise."""
    given = function.parameters or {"properties": {}}
    return {"type": "object", **({"additionalProperties": False} if "properties" in given else {}), **given}


def _call_of(function: Function, definition: str) -> Json:
    properties = {"name": {"const": function.name}, "arguments": {"$ref": f"#/$defs/{definition}"}}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _moved(schema: Any, place: str) -> Any:
    """A schema's references begin at its root, which is now elsewhere."""
    if isinstance(schema, list):
        return [_moved(each, place) for each in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: value if key in ("const", "enum") else _moved(value, place) for key, value in schema.items()}
    if isinstance(target := schema.get("$ref"), str) and target.startswith("#"):
        moved["$ref"] = place + target[1:]
    return moved


def _with_options(schema: Json, lenient: bool) -> Json:
    """llguidance reads these, in either engine. A lenient one passes over the keywords that it cannot enforce."""
    return {**schema, "x-guidance": {**_LAYOUT, "lenient": lenient}}


def _refuse_unless_enforced(field: str, schema: Json) -> None:
    failed, messages = LLMatcher.validate_grammar_with_warnings(LLMatcher.grammar_from_json_schema(schema))
    if failed:
        raise InvalidInputError(f"{field}: its schema cannot be enforced: {messages[0].splitlines()[0][:300]}")
