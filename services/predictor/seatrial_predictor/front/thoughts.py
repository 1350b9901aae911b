"""How reasoning models set their thinking apart from their answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import regex


@dataclass(frozen=True)
class Headers:
    """The message headers of a model whose reply is a series of messages, each of which says whom it is for."""

    pattern: Any
    """Matches a whole header. It has the group `thought` if a thought follows, or `recipient` if a call does."""
    starts: tuple[str, ...]
    ends: tuple[str, ...]
    """The markers at which a header may start, and those that end a message."""
    answer_header: str


@dataclass(frozen=True)
class ThoughtMarks:
    """The texts that open and close a model's thinking."""

    open: str
    close: str
    headers: Headers | None = None

    @property
    def markers(self) -> list[str]:
        return [*self.headers.starts, *self.headers.ends] if self.headers else [self.open, self.close]

    def is_open_in(self, text: str) -> bool:
        return text.rfind(self.open) > text.rfind(self.close)

    def is_opened_by(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.open)

    def skipped(self, prompt: str) -> str:
        """Extend a prompt so that the model answers without thinking."""
        if self.is_opened_by(prompt):
            return f"{prompt}\n{self.close}\n\n"
        return prompt + (self.headers.answer_header if self.headers else "")


_HARMONY_HEADER = regex.compile(
    r"""
    (?: <\|start\|> (?:assistant)? )?
    (?: \s* (?: to= (?: (?P<thought>self) | user | assistant ) (?![\w.:/-]) | to= (?P<recipient>[\w.:/-]++)
              | <\|channel\|> \s* (?: (?P<thought>analysis) | \w*+ )
              | <\|constrain\|> \s* [\w/-]*+
              | (?<=\w\ +) [\w/-]++ (?=\s*(?:<|to=|\Z))  # The content type, such as json.
    ) ){0,8}
    \s* <\|message\|>
    """,
    regex.VERBOSE,
)
_INKLING_HEADER = regex.compile(
    r"(?:<\|message_model\|>)?"
    r"(?:<\|content_text\|>|(?P<thought><\|content_thinking\|>)|(?P<recipient>[\w.:/-]*+)<\|content_invoke_tool_json\|>)"
)
_GPT_OSS = Headers(
    _HARMONY_HEADER, ("<|start|>", "<|channel|>"), ("<|end|>", "<|call|>", "<|return|>"), "<|channel|>final<|message|>"
)
_MUSE = Headers(_HARMONY_HEADER, ("<|start|>",), ("<|eom|>",), " to=user<|message|>")
_INKLING = Headers(_INKLING_HEADER, ("<|message_model|>",), ("<|end_message|>",), "<|content_text|>")

THINK = ThoughtMarks("<think>", "</think>")
_BY_SIGN = {
    "</think>": THINK,
    "[/THINK]": ThoughtMarks("[THINK]", "[/THINK]"),
    "</seed:think>": ThoughtMarks("<seed:think>", "</seed:think>"),
    "<channel|>": ThoughtMarks("<|channel>thought", "<channel|>"),
    "<|channel|>": ThoughtMarks("<|channel|>analysis<|message|>", "<|end|>", _GPT_OSS),
    "to=self": ThoughtMarks(" to=self<|message|>", "<|eom|>", _MUSE),
    "<|content_thinking|>": ThoughtMarks("<|content_thinking|>", "<|end_message|>", _INKLING),
    "<think>": THINK,
}
"""The marks of each style, by a text that its templates contain."""


def thought_marks(mentions: Callable[[str], bool]) -> ThoughtMarks | None:
    return next((marks for sign, marks in _BY_SIGN.items() if mentions(sign)), None)
