"""Sorts what a model writes into its thinking, its answer and its tool calls, as the text comes."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from seatrial_predictor.front.thoughts import ThoughtMarks
from seatrial_predictor.front.tool_calls import Call, CallSyntax, Tools


@dataclass(frozen=True)
class ReplyFormat:
    """What may follow a prompt. By default it is plain text."""

    end_tokens: frozenset[int] = frozenset()
    stopping_words: tuple[str, ...] = ()
    """These two end the turn, beside the end tokens that the repo declares."""
    thoughts: ThoughtMarks | None = None
    thinking: bool = False
    """The prompt has opened a thought."""
    calls: CallSyntax | None = None
    tools: Tools = field(default_factory=dict)

    @property
    def marks(self) -> list[str]:
        thoughts = [self.thoughts.open, self.thoughts.close, *self.thoughts.framing] if self.thoughts else []
        return [*thoughts, *([self.calls.opener] if self.calls and self.calls.opener else [])]


class Reply:
    def __init__(self, expected: ReplyFormat, without_special: Callable[[str], str]) -> None:
        self.content = ""
        self.calls: list[Call] = []
        self._thought = ""
        self._called: str | None = None
        """All from the first call on."""
        self._expected = expected
        self._thinking = expected.thinking
        self._without_special = without_special
        self._marks = re.compile(f"({'|'.join(map(re.escape, expected.marks)) or '(?!)'})")

    @property
    def reasoning(self) -> str:
        return self._thought.strip()

    def read(self, piece: str) -> None:
        """No piece may end within a mark."""
        for part in filter(None, self._marks.split(piece)):
            if self._called is not None:
                self._called += part
            elif self._thinking:
                self._think(part)
            else:
                self._answer(part)

    def finish(self, cut_short: bool) -> None:
        """What is no whole call after all is part of the answer."""
        if self._called is not None and self._expected.calls:
            self.calls = [] if cut_short else self._expected.calls.read(self._called, self._expected.tools)
            self.content = self.content.rstrip() if self.calls else self.content + self._without_special(self._called)
            self._called = None

    def _think(self, part: str) -> None:
        marks = self._expected.thoughts
        assert marks is not None
        self._thinking = part != marks.close
        if part not in (marks.open, marks.close):
            self._thought += self._without_special(part)

    def _answer(self, part: str) -> None:
        marks = self._expected.thoughts
        calls = self._expected.calls
        text = self._without_special(part)
        unbegun = not self.content or self.content.isspace()
        if marks and part == marks.open and unbegun:
            self._thinking = True
        elif calls and (part == calls.opener or (unbegun and text.lstrip().startswith(("{", "[")))):
            self._called = part
        elif not (marks and part in marks.framing):
            self.content += text
