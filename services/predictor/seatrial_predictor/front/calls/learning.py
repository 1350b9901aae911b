"""Learns how a model writes tool calls, from an example that its chat template renders."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from seatrial_models.chat.adaptations import CALL_OPENER
from seatrial_models.chat.conversation import Chat
from seatrial_models.chat.template import Template
from seatrial_predictor.front.calls.reader import Call, CallReader
from seatrial_predictor.front.calls.syntax import Body, CallSyntax
from seatrial_predictor.front.calls.tags import ELEMENTS, KEYS_AND_VALUES
from seatrial_predictor.front.thoughts import ThoughtMarks

IN_TEXT = CallSyntax(Body.OBJECT, before=(CALL_OPENER,), after=("</tool_call>",))
"""What a model is asked for if its template has no place for tools."""
CONSTRAINED = CallSyntax(Body.WHOLE_REPLY)
"""What a schema holds the whole reply to."""

_EXAMPLE = Call("find_port", {"ship": "Grey Heron", "depth": 7})
_EXAMPLE_ID = "call12345"
_PARAMETERS = {
    "type": "object",
    "properties": {"ship": {"type": "string", "description": "A"}, "depth": {"type": "integer", "description": "B"}},
    "required": ["ship"],
}
_MARKER = re.compile(r"<[^<>]+>|\[/?[A-Z_]+\]|[{}\[\]]|[^\s<{}\[\]]+")


def learn_syntax(template: Template, thoughts: ThoughtMarks) -> CallSyntax | None:
    """Return the syntax that reads back an example call as the template renders it, or None if none does."""
    tools = [{"type": "function", "function": {"name": _EXAMPLE.name, "description": "C", "parameters": _PARAMETERS}}]
    call = {"id": _EXAMPLE_ID, "type": "function", "function": _EXAMPLE._asdict()}
    called, answered = (
        template.render(Chat([{"role": "user", "content": "Ahoy"}, {"role": "assistant", **reply}], tools, {}, False))
        for reply in ({"content": "", "tool_calls": [call]}, {"content": "Aye"})
    )
    if called.tools_in_text:
        return IN_TEXT
    turn = called.text.rpartition("Ahoy")[2]
    usual = _MARKER.findall(answered.text.rpartition("Ahoy")[2].replace("Aye", " ") + thoughts.open + thoughts.close)
    start = 0
    if thoughts.headers:
        start = max((header.end() for header in thoughts.headers.pattern.finditer(turn)), default=0)
    for syntax, body_start in _candidates(turn, start, template.mentions("CDATA")):
        with suppress(ValueError):
            reader = CallReader(syntax, {_EXAMPLE.name: _PARAMETERS}, turn)
            found = reader.read_body(body_start, _EXAMPLE.name if thoughts.headers else None)
            if found and reader.offered(found[0]) == _EXAMPLE:
                before, after = (
                    tuple(marker for marker in _MARKER.findall(text) if marker not in usual)
                    for text in (turn[start:body_start], turn[found[1] :])
                )
                if before or syntax.body is not Body.NAME_AND_OBJECT:  # A name alone could be any word of a reply.
                    return replace(syntax, before=before, after=after)
    return None


def _candidates(turn: str, start: int, uses_cdata: bool) -> Iterator[tuple[CallSyntax, int]]:
    """Yield each syntax that the example may be written in, with the place where its body would start."""
    for tags in (ELEMENTS, KEYS_AND_VALUES):
        if head := tags.call_start.search(turn, start):
            tags = replace(tags, pads_values="\nGrey Heron\n" in turn, uses_cdata=uses_cdata)
            opener = head[0][: head.start("name") - head.start()].rstrip("\"' \n")
            yield CallSyntax(Body.TAGS, tags=tags, head=opener), head.start()
    brace = turn.find("{", start)
    name = turn.find(_EXAMPLE.name, start)
    if brace >= 0:
        yield CallSyntax(Body.OBJECT), brace
    if brace >= 0 and name < 0:
        yield CallSyntax(Body.ARGUMENTS), brace
    if name >= 0:
        yield CallSyntax(Body.PYTHON), name
    if 0 <= name < brace:
        between = re.sub(rf"^:\d+|{_EXAMPLE_ID}", " ", turn[name + len(_EXAMPLE.name) : brace])
        yield CallSyntax(Body.NAME_AND_OBJECT, between=tuple(_MARKER.findall(between))), name
