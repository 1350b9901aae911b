"""Reads the calls that a model writes. Its syntax is learnt from how its chat template writes one."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from transformers.utils.chat_parsing.content_parsers import parse_content

from seatrial_models.chat.adaptations import CALL_OPENER
from seatrial_models.chat.conversation import Chat
from seatrial_models.chat.template import Template
from seatrial_models.configs import Json
from seatrial_predictor.front.thoughts import ThoughtMarks

Tools = Mapping[str, Json]
"""The schema of each one's parameters, by its name."""

_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_TAGGED_ARGUMENTS = (
    r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>",
    r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    r"""parameter name="([^"]+)"[^>]*>(.*?)</[^>]*parameter>""",
)
_GEMMAS_JSON = {"unquoted_keys": True, "string_delims": [['<|"|>', '<|"|>']]}
_TAG_OR_WORD = re.compile(r"<[^<>]+>|\[/?[A-Z_]+\]|[{\[]|[^\s<{\[]+")


class Call(NamedTuple):
    name: str
    arguments: Json


@dataclass(frozen=True)
class CallSyntax:
    reader: Callable[[str, Tools], Iterator[Call]]
    opener: str = ""
    """What the first call begins with. A reply that begins with a bracket may be a call too."""

    def read(self, text: str, tools: Tools) -> list[Call]:
        """None at all if one is malformed, so that the client gets the text."""
        try:
            calls = list(self.reader(text, tools))
        except (ValueError, RecursionError):
            return []
        return calls if all(call.name in tools for call in calls) else []


def _names(tools: Tools) -> str:
    return rf"(?<![\w-])(?P<name>{'|'.join(map(re.escape, sorted(tools, key=len, reverse=True)))})(?![\w-])"


def _as_call(found: Any) -> Call | None:
    if isinstance(found, dict) and isinstance(found.get("name"), str):
        arguments = next((found[key] for key in _ARGUMENT_KEYS if key in found), None)
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        return Call(found["name"], arguments) if isinstance(arguments, dict) else None
    return None


def _one_object(text: str, _tools: Tools) -> Iterator[Call]:
    yield from filter(None, [_as_call(json.loads(text))])


def _objects(text: str, _tools: Tools) -> Iterator[Call]:
    """Each has a name and arguments, whatever stands between them."""
    at = 0
    while (start := text.find("{", at)) >= 0:
        found, at = json.JSONDecoder().raw_decode(text, start)
        if (call := _as_call(found)) is None:
            raise ValueError
        yield call


def _names_then_objects(text: str, tools: Tools) -> Iterator[Call]:
    head = re.compile(_names(tools) + r"[^{]{0,64}(?=\{)")
    at = 0
    while found := head.search(text, at):
        arguments, at = json.JSONDecoder().raw_decode(text, found.end())
        yield Call(found["name"], arguments)


def _tagged(text: str, tools: Tools) -> Iterator[Call]:
    """Each value stands bare between tags, so the schema says whether it is a text."""
    calls = []
    for found in re.finditer("|".join([_names(tools), *_TAGGED_ARGUMENTS]), text, re.DOTALL):
        if found["name"]:
            calls.append(Call(found["name"], {}))
        elif calls:
            key, value = (group for group in found.groups() if group is not None)
            calls[-1].arguments[key] = _typed(value, tools[calls[-1].name].get("properties", {}).get(key))
    yield from calls


def _typed(value: str, schema: object) -> object:
    kinds = [schema, *schema.get("anyOf", [])] if isinstance(schema, dict) else []
    if not any("string" in kind.get("type", "") for kind in kinds if isinstance(kind, dict)):
        with suppress(ValueError):
            return json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    return value


def _pythons(text: str, tools: Tools) -> Iterator[Call]:
    if first := re.search(_names(tools), text):
        listed = text[first.start() : text.rfind(")") + 1].replace(")\n", "), ")
        yield from (Call(**each) for each in parse_content(f"[{listed}]", "python-call-list", {}))


def _gemmas(text: str, _tools: Tools) -> Iterator[Call]:
    for name, arguments in re.findall(r"call:([^{]+)(\{.*?\})<tool_call\|>", text, re.DOTALL):
        yield Call(name, parse_content(arguments, "json", _GEMMAS_JSON))


IN_TEXT = CallSyntax(_objects, CALL_OPENER)
"""What a model is asked for if its template has no place for tools."""
CONSTRAINED = CallSyntax(_one_object)
"""What a schema holds the whole reply to."""

_EXAMPLE = Call("find_port", {"ship": "Grey Heron", "depth": 7})
_PARAMETERS = {
    "type": "object",
    "properties": {"ship": {"type": "string", "description": "A"}, "depth": {"type": "integer", "description": "B"}},
    "required": ["ship"],
}


def learn_syntax(template: Template, thoughts: ThoughtMarks) -> CallSyntax | None:
    """None if the template writes calls in a way that no reader here takes."""
    tools = [{"type": "function", "function": {"name": _EXAMPLE.name, "description": "C", "parameters": _PARAMETERS}}]
    call = {"id": "call12345", "type": "function", "function": _EXAMPLE._asdict()}
    called, answered = (
        template.render(Chat([{"role": "user", "content": "Ahoy"}, {"role": "assistant", **reply}], tools, {}, False))
        for reply in ({"content": "", "tool_calls": [call]}, {"content": "Aye"})
    )
    if called.tools_in_text:
        return IN_TEXT
    turn = called.text.rpartition("Ahoy")[2]
    usual = answered.text.rpartition("Ahoy")[2] + thoughts.open + thoughts.close
    # A call begins with the first tag that an answer does not have.
    tags = ((found[0].partition(_EXAMPLE.name)[0], found.start()) for found in _TAG_OR_WORD.finditer(turn))
    opener, start = next(((tag, at) for tag, at in tags if tag in ("{", "[") or tag not in usual), ("", 0))
    for reader in (_objects, _gemmas, _tagged, _pythons, _names_then_objects):
        syntax = CallSyntax(reader, "" if opener in ("{", "[") else opener)
        if syntax.read(turn[start:], {_EXAMPLE.name: _PARAMETERS}) == [_EXAMPLE]:
            return syntax
    return None
