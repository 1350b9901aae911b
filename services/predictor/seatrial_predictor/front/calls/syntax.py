"""Describes how a model writes a tool call: the form of its body, and the markers around that."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from seatrial_predictor.front.calls.tags import NAME, Tags

BRACKETS = ("{", "[")


class Body(Enum):
    OBJECT = auto()
    """`{"name": "search", "arguments": {...}}`, as Hermes, Qwen and Llama 3 write."""
    WHOLE_REPLY = auto()
    """The same object, with nothing around it."""
    NAME_AND_OBJECT = auto()
    """`search[ARGS]{...}`, as Mistral, DeepSeek, Kimi and Gemma write, each with its own markers."""
    ARGUMENTS = auto()
    """`{...}`, in a message whose header names the tool, as gpt-oss writes."""
    PYTHON = auto()
    """`search(query="tides")`."""
    TAGS = auto()
    """A pair of tags around each argument."""


@dataclass(frozen=True)
class CallSyntax:
    body: Body
    before: tuple[str, ...] = ()
    between: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """The markers before the body, between its name and its object, and after it. A model may leave any out."""
    tags: Tags | None = None
    head: str = ""
    """What a body in tags begins with, such as `<function=`."""

    @cached_property
    def openers(self) -> list[str]:
        """The markers that announce a call. A bracket or a plain word does not."""
        tags = [marker for marker in self.before if marker[0] in "<[" and marker not in BRACKETS]
        words = [marker for marker in self.before if marker not in BRACKETS]
        return [*(tags or words[:1]), *filter(None, [self.head])]

    @property
    def is_bare(self) -> bool:
        """Nothing announces a call, so any bracket may begin one."""
        return not self.openers and self.body in (Body.OBJECT, Body.PYTHON)

    @property
    def starts(self) -> list[str]:
        """The texts at which a call may start, anywhere in a reply."""
        if self.is_bare:
            return list(BRACKETS)
        return [*self.openers, *(['{"name"'] if self.body is Body.OBJECT else [])]

    @cached_property
    def lead(self) -> re.Pattern[str]:
        """Matches what stands before a body. Around JSON, models add Hermes's tags, a code fence or a list."""
        hermes = r"(?P<hermes>\s*<tool_call>(?=\s*[{\[`]))?"
        return re.compile(rf"{_any_of(self.before)}{hermes}(?P<fence>\s*```\w*)?(?:\s*\[(?=\s*\{{))?\s*")

    @cached_property
    def name_before_object(self) -> re.Pattern[str]:
        call_id = r"(?:\[CALL_ID\]\w+)?"
        return re.compile(rf"(?P<name>{NAME}){call_id}{_any_of(self.between)}\s*(?=\{{)")

    def trail(self, lead: re.Match[str]) -> re.Pattern[str]:
        """Return the pattern of what stands after a body, which may include one brace too many."""
        added = [closer for group, closer in (("fence", "```"), ("hermes", "</tool_call>")) if lead[group]]
        return re.compile(rf"\}}?(?P<closers>{_any_of((']', *added, *self.after))})(?:;\s*\Z)?")


def _any_of(markers: tuple[str, ...]) -> str:
    """Return a pattern for any of the markers, in their order."""
    return "".join(rf"(?:\s*{re.escape(marker)}{'(?![A-Za-z0-9_])' * marker[-1].isalnum()})?" for marker in markers)
