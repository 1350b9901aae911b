"""Sorts what a model writes into its thinking, its answer and its tool calls, as the text comes.

Text is given out up to the first place where a call may start. The rest is read when the reply has ended, because only
then is it known whether the call is whole. So a streamed reply always adds up to the one that is not streamed.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from seatrial_models.configs import Json
from seatrial_predictor.front.calls.intent import OPENING_FENCE, separate_calls
from seatrial_predictor.front.calls.reader import Call, CallReader, Span, Tools
from seatrial_predictor.front.calls.syntax import BRACKETS, Body, CallSyntax
from seatrial_predictor.front.thoughts import Headers, ThoughtMarks

_HEADER_WORDS = re.compile(r"<\|(?:start|channel|constrain)\|>\w*")


@dataclass(frozen=True)
class ReplyFormat:
    """Describes how the reply to a prompt ends, thinks and calls tools. By default it is plain text."""

    end_tokens: frozenset[int] = frozenset()
    stopping_words: tuple[str, ...] = ()
    """With `end_tokens`, these end the turn, in addition to the end tokens that the repo declares."""
    thoughts: ThoughtMarks | None = None
    thinking: bool = False
    """The prompt has opened a thought."""
    calls: CallSyntax | None = None
    tools: Tools = field(default_factory=dict)
    parallel_calls: bool = True
    validators: Mapping[str, Callable[[Json], bool]] = field(default_factory=dict)
    """For each strict tool, by its name, a check of whether a call's arguments fit its schema."""

    @property
    def marks(self) -> list[str]:
        return [*(self.thoughts.markers if self.thoughts else ()), *(self.calls.starts if self.calls else ())]


class Reply:
    """Parses a reply's text incrementally into `reasoning`, `content` and `calls`."""

    def __init__(self, expected: ReplyFormat, special_tokens: re.Pattern[str]) -> None:
        self.calls: list[Call] = []
        self.invalid_call: Call | None = None
        """The reply's only call, if it breaks a strict tool's schema. It counts as text unless it is corrected."""
        self._text_beside_calls = ""
        self._expected = expected
        self._special_tokens = special_tokens
        self._headers = expected.thoughts.headers if expected.thoughts else None
        marks = sorted([*expected.marks, *(BRACKETS if expected.calls else ())], key=len, reverse=True)
        self._marks = re.compile("|".join(map(re.escape, marks)) or "(?!)")
        self._text = ""
        self._position = 0
        self._answer: list[Span] = []
        self._thought: list[Span] = []
        self._thinking = expected.thinking
        self._thought_start = None if expected.thinking else 0
        """The span of the answer from which a stray closing mark would show the text to have been a thought."""
        self._expects_header = self._headers is not None
        self._waiting = self._ended = self._cut_short = False

    @property
    def content(self) -> str:
        """The answer so far. An opening code fence is held back, since it may hold nothing but calls."""
        text = _text_of(self._answer)
        return "" if self._expected.calls and not self._ended and OPENING_FENCE.fullmatch(text) else text

    @property
    def reasoning(self) -> str:
        return _text_of(self._thought).strip()

    def read(self, piece: str) -> None:
        """Take the next piece of the reply, which must not end within a mark or a special token."""
        self._text += piece
        if not self._waiting:
            self._advance()

    def finish(self, cut_short: bool) -> None:
        """Parse the rest of the reply and extract its calls. `cut_short` says that it reached its limit on length."""
        self._ended, self._cut_short = True, cut_short
        self._advance()
        if self._thinking and not cut_short:  # Calls that end the turn were made, though the thought was left open.
            ending: list[Span] = []
            while self._thought and (self._thought[-1].announced or self._thought[-1].text.isspace()):
                ending.insert(0, self._thought.pop())
            self._answer += ending if any(span.announced for span in ending) else []
        if syntax := self._expected.calls:
            separate = partial(separate_calls, is_bare=syntax.is_bare, parallel=self._expected.parallel_calls)
            self._text_beside_calls, written = separate(self._answer)
            text, self.calls = separate([self._validated(span) for span in self._answer])
            self._answer = [Span(text)]
            if len(written) == 1 and not self.calls and not cut_short:
                (self.invalid_call,) = written

    def correct(self, call: Call) -> None:
        """Put a valid call in the place of `invalid_call`."""
        self.calls, self._answer = [call], [Span(self._text_beside_calls)]

    def _validated(self, span: Span) -> Span:
        """Turn a strict tool's call into text if its arguments break the tool's schema."""
        if span.call and (is_valid := self._expected.validators.get(span.call.name)):
            return span if is_valid(span.call.arguments) else replace(span, call=None)
        return span

    def _advance(self) -> None:
        while self._position < len(self._text):
            if self._headers and self._expects_header:
                if not self._read_header(self._headers):
                    return
                continue
            mark = self._marks.search(self._text, self._position)
            self._take_text(mark.start() if mark else len(self._text))
            if mark and not self._read_mark(mark[0]):
                return

    def _read_mark(self, mark: str) -> bool:
        """Act on the mark at the current position. Return False if that must wait for the reply's end."""
        thoughts, syntax = self._expected.thoughts, self._expected.calls
        end = self._position + len(mark)
        if self._headers and mark in self._headers.starts:
            self._expects_header = True
        elif self._headers and mark in self._headers.ends:
            self._end_thought()
            self._position, self._expects_header = end, True
        elif thoughts and mark in thoughts.markers:
            self._read_thought_mark(mark == thoughts.open, end)
        elif mark in BRACKETS and (token := self._special_tokens.match(self._text, self._position)):
            self._position = token.end()
        elif syntax and (mark in syntax.starts or self._may_be_whole_reply()):
            if not self._ended:
                self._waiting = True
                return False
            if spans := self._read_calls(syntax):
                self._add(*spans)
            else:
                self._add(Span(mark))
                self._position = end
        else:
            self._take_text(end)
        return True

    def _may_be_whole_reply(self) -> bool:
        text = _text_of(self._answer)
        return not self._thinking and (not text.strip() or bool(OPENING_FENCE.fullmatch(text)))

    def _read_thought_mark(self, opens: bool, end: int) -> None:
        if self._thinking or (opens and not any(span.text.strip() and not span.call for span in self._answer)):
            self._end_thought()
            self._thinking, self._thought_start, self._position = opens, None, end
            return
        if not opens and self._thought_start is not None:
            self._answer[self._thought_start :] = [Span(_text_of(self._answer[self._thought_start :]))]
        self._take_text(end)
        self._thought_start = max(0, len(self._answer) - 1) if opens else None

    def _end_thought(self) -> None:
        self._thinking = False
        self._thought = [Span(_text_of(self._thought))]  # The calls in a closed thought were only considered.

    def _read_header(self, headers: Headers) -> bool:
        """Read a message's header, if one is here. Return False if that must wait for more of the reply."""
        header = headers.pattern.match(self._text, self._position, partial=True)
        if header and not self._ended and (header.partial or header["recipient"] is not None):
            self._waiting = not header.partial
            return False
        self._expects_header = False
        if not header or header.partial:  # The model has left out the header's end, or was cut off before it.
            start = self._marks.match(self._text, self._position)
            if words := _HEADER_WORDS.match(self._text, self._position):
                self._position, self._expects_header = words.end(), True
            elif start and start[0] in headers.starts:
                self._position = start.end()
            return True
        self._position = header.end()
        recipient = header["recipient"]
        self._thinking = bool(header["thought"]) and recipient is None
        if _text_of(self._thought if self._thinking else self._answer)[-1:].strip():
            self._add(Span("\n\n"))
        if recipient is not None:
            self._read_addressed(recipient)
        return True

    def _read_addressed(self, recipient: str) -> None:
        """Read a message to a tool. If it is no call, the tool's name goes into the text with it."""
        syntax = self._expected.calls
        spans = self._read_calls(syntax, recipient) if syntax else []
        if not syntax or syntax.body is Body.ARGUMENTS:
            first, *rest = spans or [Span("")]
            spans = [replace(first, text=f"{recipient.removeprefix('functions.')} {first.text}"), *rest]
        self._add(*spans)

    def _read_calls(self, syntax: CallSyntax, recipient: str | None = None) -> list[Span]:
        reader = CallReader(syntax, self._expected.tools, self._text, self._cut_short)
        spans = reader.read(self._position, recipient)
        thoughts = self._expected.thoughts
        if thoughts and (self._thinking or self._headers) and spans and not (spans[-1].call or spans[-1].announced):
            # A malformed call does not outlast its thought or its message.
            spans[-1] = Span(spans[-1].text.partition(thoughts.close)[0])
        self._position += len(_text_of(spans))
        return spans

    def _take_text(self, end: int) -> None:
        if text := self._special_tokens.sub("", self._text[self._position : end]):
            self._add(Span(text))
        self._position = end

    def _add(self, *added: Span) -> None:
        spans = self._thought if self._thinking else self._answer
        for span in added:
            joins_text = spans and not (span.call or span.announced or spans[-1].call or spans[-1].announced)
            spans.append(Span(spans.pop().text + span.text) if joins_text else span)


def _text_of(spans: list[Span]) -> str:
    return "".join(span.text for span in spans)
