"""Parses calls that have a pair of tags around each argument, as Qwen3-Coder, GLM, MiniMax and DeepSeek write them.

Nothing is escaped in these syntaxes, and a value may hold the tags themselves. So a closing tag ends a value only if
the call can go on from there. A call that could be read in two ways is not read at all.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seatrial_models.configs import Json
from seatrial_predictor.front.calls.argument_types import Unquoted
from seatrial_predictor.front.calls.literals import LiteralParser, parse_literal, without_conflicts

NAME = r"[\w.:/-]++"
_OPENING_TAG = re.compile(r"\s*<(?:[\w-]+:)?(\w+)")
_NAMESPACE = r"(?:[\w-]+:|｜DSML｜ ?)?"  # noqa: RUF001  DeepSeek's bars are full-width.


@dataclass(frozen=True)
class Tags:
    """The patterns of one syntax. `head` has the group `name`, and `argument` has the group `key`."""

    head: str
    argument: str
    argument_end: str
    end: str
    pads_values: bool = False
    """The template puts a line break on each side of a value."""
    uses_cdata: bool = False

    @cached_property
    def call_start(self) -> re.Pattern[str]:
        """Matches a head only where the rest of a call follows, and so not where a sentence mentions it."""
        return re.compile(rf"{self.head}(?=\s*(?:{_ungrouped(self.argument)}|{self.end}|\{{))")

    @cached_property
    def next_part(self) -> re.Pattern[str]:
        return re.compile(rf"\s*(?:{self.argument}|(?P<end>{self.end}))")

    @cached_property
    def any_tag(self) -> re.Pattern[str]:
        call = _ungrouped(self.call_start.pattern)
        return re.compile(
            rf"(?P<call>{call})|{self.argument}|(?P<argument_end>{self.argument_end})|(?P<end>{self.end})"
        )


ELEMENTS = Tags(
    head=rf"""<{_NAMESPACE}(?:function|invoke)(?: name)?= ?["']?(?P<name>{NAME})["']? ?>""",
    argument=rf"""<{_NAMESPACE}param(?:eter)?(?: name)?= ?["']?(?P<key>[^<>"'\n]+)["']?(?P<attributes>[^<>\n]*)>""",
    argument_end=rf"</{_NAMESPACE}param(?:eter)?>",
    end=rf"</{_NAMESPACE}(?:function|invoke)>|</{_NAMESPACE}tool_call>",
)
KEYS_AND_VALUES = Tags(
    head=rf"<tool_call>\s*(?P<name>{NAME})",
    argument=r"<arg_key>(?P<key>[^<>]+)</arg_key>\s*<arg_value(?P<attributes>)>",
    argument_end="</arg_value>",
    end="</tool_call>",
)


@dataclass(frozen=True)
class TagParser:
    tags: Tags
    text: str
    cut_short: bool
    parameters_of: Callable[[str], Collection[str]]

    def arguments(self, head: re.Match[str]) -> tuple[Json, int]:
        """Return the arguments that follow a head, and where the call ends. Raise `ValueError` if it is not whole."""
        pairs: list[tuple[str, Any]] = []
        position = head.end()
        if not self.tags.next_part.match(self.text, position):  # The model wrote its arguments as one JSON object.
            parser = LiteralParser(self.text, position)
            pairs = list(parser.value().items())
            position = parser.position
        while (part := self.tags.next_part.match(self.text, position)) and not part["end"]:
            key = part["key"].strip()
            missing = set(self.parameters_of(head["name"])) - {key, *dict(pairs)}
            value_end, position = self._value_end(part.end(), missing)
            pairs.append((key, self._value(self.text[part.end() : value_end], part["attributes"])))
        if not part:
            raise ValueError("the call has no end")
        return without_conflicts(pairs), part.end()

    def _value_end(self, start: int, missing: set[str]) -> tuple[int, int]:
        """Return where a value ends, and where the call goes on."""
        closer = call_end = None
        may_be_unclosed = False
        position = start
        while tag := self.tags.any_tag.search(self.text, position):
            position = tag.end()
            if closer and (tag["call"] or tag["key"]):
                break
            if tag["call"] and (inner := self.tags.call_start.match(self.text, tag.start())):
                position = self.arguments(inner)[1]  # A whole call that the value quotes.
            elif tag["key"]:
                may_be_unclosed |= self._may_start_argument(tag, missing)
            elif tag["end"]:
                call_end = call_end or tag
            elif not self.tags.next_part.match(self.text, position):
                if self._precedes_malformed_argument(tag, missing):
                    raise ValueError("an argument's opening tag is malformed")
                may_be_unclosed = False  # It closes a tag that the value quotes.
            elif may_be_unclosed:
                raise ValueError("a value either lacks its closing tag or quotes an opening one")
            else:
                closer = tag  # Unless a later one follows, which would then have no argument to close.
        if closer:
            return closer.span()
        if call_end and not (self.cut_short or may_be_unclosed) and self._is_last_tag(call_end, start):
            # The line break before that tag belongs to the layout. With padding, `_value` takes it off.
            is_layout = not self.tags.pads_values and self.text[call_end.start() - 1] == "\n"
            return call_end.start() - is_layout, call_end.start()
        raise ValueError("a value has no end")

    def _may_start_argument(self, tag: re.Match[str], missing: set[str]) -> bool:
        is_in_sentence = self.tags.pads_values and not self.text.startswith("\n", tag.end())
        return self.text[tag.start() - 1] == "\n" or (tag["key"] in missing and not is_in_sentence)

    def _precedes_malformed_argument(self, closer: re.Match[str], missing: set[str]) -> bool:
        """Say whether a tag such as `<parameter path>` or `<path>` follows, which a value must not swallow."""
        tag = _OPENING_TAG.match(self.text, closer.end())
        return bool(tag and (tag[1].startswith(("param", "arg_")) or tag[1] in missing))

    def _is_last_tag(self, end: re.Match[str], value_start: int) -> bool:
        """Say whether an unclosed value plainly ends here: it holds no closing tag, and no prose follows."""
        following = re.compile(rf"(?:\s*<[^<>]*>)*?\s*(?:\Z|{self.tags.head})")
        return "</" not in self.text[value_start : end.start()] and bool(following.match(self.text, end.end()))

    def _value(self, text: str, attributes: str) -> Any:
        if self.tags.pads_values:
            text = text.removeprefix("\n").removesuffix("\n")
        if self.tags.uses_cdata and text.startswith("<![CDATA[") and text.endswith("]]>"):
            return text.removeprefix("<![CDATA[").removesuffix("]]>")
        if 'string="true"' in attributes:
            return text
        if 'string="false"' in attributes:
            return parse_literal(text)
        return Unquoted(text)


def _ungrouped(pattern: str) -> str:
    return re.sub(r"\(\?P<\w+>", "(?:", pattern)
