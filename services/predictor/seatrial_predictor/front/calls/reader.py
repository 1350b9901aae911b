"""Parses the tool calls that start at a given place in a finished reply."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from seatrial_models.configs import Json
from seatrial_predictor.front.calls.argument_types import ParameterSchema
from seatrial_predictor.front.calls.literals import LiteralParser, parse_literal
from seatrial_predictor.front.calls.syntax import Body, CallSyntax
from seatrial_predictor.front.calls.tags import NAME, TagParser

Tools = Mapping[str, Json]
"""The schema of each tool's parameters, by the tool's name."""

_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_OBJECT_START = re.compile(r"""\{\s*(?:["']|name\s*:)""")
_PYTHON_START = re.compile(rf"(?P<name>{NAME})\((?=\s*(?:\)|[\w-]+\s*=))")
_SEPARATOR = re.compile(r"\s*[,;]?\s*")


class Call(NamedTuple):
    name: str
    arguments: Json


@dataclass(frozen=True)
class Span:
    """A stretch of a reply. It has a call if it is a whole call of a tool that was offered."""

    text: str
    call: Call | None = None
    announced: bool = False
    """A marker of the syntax says that this is a call, and not a value that only looks like one."""


@dataclass(frozen=True)
class CallReader:
    syntax: CallSyntax
    tools: Tools
    text: str
    cut_short: bool = False

    def read(self, start: int, recipient: str | None = None) -> list[Span]:
        """Return the consecutive spans of the calls that start here, or none if no call does.

        `recipient` is the tool that the message's header names. A call that is malformed, or whose tool was not
        offered, is a span too, so that a call which it quotes is never read as one that the model made.
        """
        spans: list[Span] = []
        position = start
        if self.syntax.body is Body.WHOLE_REPLY and not self.text.startswith("{", start):
            return [Span(self.text[start:])]
        announced = recipient is not None
        while lead := self.syntax.lead.match(self.text, position):
            announced |= any(
                opener in lead[0] or self.text.startswith(opener, lead.end()) for opener in self.syntax.openers
            )
            try:
                found = self.read_body(lead.end(), recipient, announced)
            except (ValueError, RecursionError):
                if announced or self.syntax.is_bare:
                    spans.append(Span(self.text[start : self._end_of_malformed(lead.end())]))
                break
            if not found or not (trail := self.syntax.trail(lead).match(self.text, found[1])):
                break
            announced |= any(closer in trail[0] for closer in self.syntax.after if closer != "]")
            spans.append(Span(self.text[start : trail.end()], self.offered(found[0]), announced))
            if trail["closers"] or self.syntax.body not in (Body.OBJECT, Body.PYTHON):
                break
            # Nothing has closed the call, so it may be one of a list.
            start = trail.end()
            separator = _SEPARATOR.match(self.text, start)
            position = separator.end() if separator else start
        return spans or self._other_value(start)

    def read_body(self, start: int, recipient: str | None = None, announced: bool = True) -> tuple[Call, int] | None:
        """Return a call and its end, or None if none starts here. Raise `ValueError` if one starts but is not whole."""
        body = self.syntax.body
        parser = LiteralParser(self.text, start)
        if body is Body.ARGUMENTS and recipient:
            return Call(recipient, _as_arguments(parser.value())), parser.position
        if _OBJECT_START.match(self.text, start):  # Every model knows this form, whatever its template writes.
            call = _as_call(parser.value(), announced)
            if call is None and announced:
                raise ValueError("the object is not a call")
            return call and (call, parser.position)
        if (tags := self.syntax.tags) and (head := tags.call_start.match(self.text, start)):
            arguments, end = TagParser(tags, self.text, self.cut_short, self._parameters_of).arguments(head)
            return Call(head["name"], arguments), end
        if body is Body.PYTHON and (head := _PYTHON_START.match(self.text, start)):
            parser.position = head.end()
            return Call(head["name"], parser.pairs("=", ")")), parser.position
        if (
            body is Body.NAME_AND_OBJECT
            and announced
            and (head := self.syntax.name_before_object.match(self.text, start))
        ):
            parser.position = head.end()
            return Call(head["name"], parser.value()), parser.position
        return None

    def offered(self, call: Call) -> Call | None:
        """Return the call with its arguments typed, or None if no such tool was offered."""
        # gpt-oss and Kimi put a namespace before the name, and Kimi puts a number after it.
        name = call.name if call.name in self.tools else re.sub(r"^functions\.|:\d+$", "", call.name)
        if name in self.tools:
            with suppress(RecursionError):
                return Call(name, ParameterSchema(self.tools[name]).typed(call.arguments))
        return None

    def _parameters_of(self, name: str) -> list[str]:
        return ParameterSchema(self.tools.get(name, {})).names

    def _end_of_malformed(self, start: int) -> int:
        """A malformed call ends at its closing marker if that is surely its own, and otherwise with the reply."""
        closers = [re.escape(marker) for marker in self.syntax.after if marker.startswith("<")]
        closers += [self.syntax.tags.end] if self.syntax.tags else []
        found = re.compile(closers[0]).search(self.text, start) if closers else None
        if not found or self.cut_short:
            return len(self.text)
        quotes_a_call = any(opener in self.text[start + 1 : found.start()] for opener in self.syntax.openers)
        return len(self.text) if quotes_a_call else found.end()

    def _other_value(self, start: int) -> list[Span]:
        """Pass over a value that is no call, as far as it parses, since nothing within it is a call either."""
        parser = LiteralParser(self.text, start)
        with suppress(ValueError):
            parser.value()
        return [Span(self.text[start : parser.position])] if parser.position > start else []


def _as_call(found: Json, announced: bool) -> Call | None:
    """An object with any other member is no call, because that member would be lost."""
    members = {key: value for key, value in found.items() if key != "id" and (key, value) != ("type", "function")}
    if set(members) == {"function"} and isinstance(members["function"], dict):
        members = dict(members["function"])
    name = members.pop("name", None)
    if not isinstance(name, str) or len(members) > 1 or not set(members) <= set(_ARGUMENT_KEYS):
        return None
    if not members:
        return Call(name, {}) if announced and "id" not in found else None
    (arguments,) = members.values()
    return Call(name, {} if arguments in (None, "") else _as_arguments(arguments))


def _as_arguments(value: Any) -> Json:
    arguments = parse_literal(value) if isinstance(value, str) else value
    if not isinstance(arguments, dict):
        raise ValueError("the arguments are not an object")
    return arguments
