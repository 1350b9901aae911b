"""Lays out a conversation with a formatter's templates, and truncates it to a budget of tokens."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

from seatrial_common.contract.generation import Formatter
from seatrial_common.contract.predict import PredictRequest

_FIELD = re.compile(r"\{(\w+)\}")
_LONGEST_TOKEN = 32  # In characters, on average. It bounds the work that a huge request can cause.
_LONGEST = (8192 + 1024) * _LONGEST_TOKEN + 1
"""More characters than `shorten` keeps at the largest budget, which is a reward model's."""
_LONGEST_NAME = 256


class Turn(NamedTuple):
    """One message of a conversation."""

    by_user: bool
    message: str
    name: str | None = None
    """The speaker's name, if the speaker is neither the conversation's user nor its bot."""


@dataclass(frozen=True)
class Conversation:
    """A chat between a user and a bot, with the memory and the prompt that make up the bot's persona."""

    turns: list[Turn]
    memory: str = ""
    prompt: str = ""
    bot_name: str = "Bot"
    user_name: str = "You"

    @classmethod
    def of(cls, request: PredictRequest) -> Self:
        """Read a `/predict` request. A third speaker's message is on the user's side, under that speaker's name."""
        turns = [
            Turn(speaker != "bot", turn.message, turn.sender[:_LONGEST_NAME] if speaker == "other" else None)
            for speaker, turn in zip(request.speakers(), request.chat_history, strict=True)
        ]
        return cls(turns, request.memory, request.prompt, request.bot_name, request.user_name)

    def mapped(self, change: Callable[[str], str]) -> "Conversation":
        """Return a copy with the change applied to every text and name."""
        turns = [Turn(turn.by_user, change(turn.message), turn.name and change(turn.name)) for turn in self.turns]
        return Conversation(turns, *map(change, (self.memory, self.prompt, self.bot_name, self.user_name)))


@dataclass(frozen=True)
class Layout:
    """A prompt in the parts that can be cut. `join` takes a beginning of the head and an end of the turns."""

    head: str
    turns: list[str]
    join: Callable[[str, Sequence[str]], str]
    by_message: bool
    step: int = 1
    """How many messages truncation drops at a time."""
    left_out: int = 0
    """How many earlier messages were too far back to be included in `turns`."""

    def in_steps(self, fitting: int) -> int:
        """Return how many of the `fitting` last turns to keep, so that turns are dropped in whole steps.

        A step that would drop over half of them is halved.
        """
        total = self.left_out + len(self.turns)
        step = self.step
        while (kept := fitting - (fitting - total) % step) * 2 < fitting:
            step //= 2
        return kept


def fill(template: str, **fields: str) -> str:
    """Fill in a template's fields in one pass, so that braces in the values and unknown fields stay text."""
    return _FIELD.sub(lambda match: fields.get(match[1], match[0]), template)


class _Template:
    """A formatter's template with the names filled in, which renders only the beginning or the end of its text.

    A template may repeat a field thousands of times, so the whole text could be huge.
    """

    def __init__(self, template: str, field: str, names: dict[str, str], longest: int) -> None:
        self._longest = longest
        self._parts = [fill(part, **names) for part in template.split(f"{{{field}}}")]
        self._empty = "".join(self._parts)

    def beginning(self, text: str) -> str:
        most = self._longest
        return text[:most].join(self._parts[: self._parts_for(text)])[:most] if text else self._empty[:most]

    def end(self, text: str) -> str:
        most = self._longest
        return text[-most:].join(self._parts[-self._parts_for(text) :])[-most:] if text else self._empty[-most:]

    def _parts_for(self, text: str) -> int:
        """Return how many parts it takes for the copies of the text between them to be longer than any prompt."""
        return self._longest // max(1, len(text)) + 2


def lay_out(conversation: Conversation, formatter: Formatter, longest: int = 0, continues: bool = False) -> Layout:
    """Lay out a conversation with a formatter.

    It builds only what `shorten` could keep: the head's beginning, and the end of the history and of the reply's cue.
    """
    longest = longest or _LONGEST
    names = {"bot_name": conversation.bot_name, "user_name": conversation.user_name}
    head = _Template(formatter.memory_template, "memory", names, longest).beginning(conversation.memory)
    head += _Template(formatter.prompt_template, "prompt", names, longest).beginning(conversation.prompt)

    @cache
    def template_for(by_user: bool, name: str | None, unfinished: bool) -> _Template:
        template, field = (formatter.user_template, "user_name") if by_user else (formatter.bot_template, "bot_name")
        if name and f"{{{field}}}" not in template:
            template = template.replace("{message}", f"{{{field}}}: {{message}}", 1)
        if unfinished:
            template = "".join(template.partition("{message}")[:2])
        return _Template(template, "message", {**names, field: name or names[field]}, longest)

    turns = deque[str]()
    length = 0
    for turn in reversed(conversation.turns):
        turns.appendleft(template_for(turn.by_user, turn.name, continues and not turns).end(turn.message))
        if (length := length + len(turns[0])) >= longest:
            break
    cue = "" if continues else fill(formatter.response_template, **names)[-longest:]
    return Layout(
        head,
        list(turns),
        lambda head, turns: head + "".join(turns) + cue,
        by_message=formatter.truncate_by_message or formatter.truncation_step > 1,
        step=formatter.truncation_step,
        left_out=len(conversation.turns) - len(turns),
    )


def turn_ends(formatter: Formatter, conversation: Conversation) -> list[str]:
    """Return the texts that end the bot's message. If only white space follows one, they are the speakers' openings."""
    names = {"bot_name": conversation.bot_name, "user_name": conversation.user_name}
    after = fill(formatter.bot_template.rpartition("{message}")[2], **names)
    if after.strip():
        return [after.strip()]
    openings = (each.partition("{message}")[0] for each in (formatter.user_template, formatter.bot_template))
    return [after + fill(opening, **names).rstrip() for opening in openings if opening.strip()] or [after]


def shorten(layout: Layout, count: Callable[[str], int], budget: int) -> str:
    """Return the prompt cut to the token budget, dropping the oldest history first.

    The persona is cut only when it would leave the last message under a quarter of the budget.
    """
    head = layout.head
    turns = layout.turns
    join = layout.join
    longest = budget * _LONGEST_TOKEN

    def cost(text: str) -> int:
        return count(text) if len(text) <= longest else len(text)

    def end(length: int) -> list[str]:
        """The history's last so many characters."""
        kept = []
        for turn in reversed(turns):
            if length <= 0:
                break
            kept.append(turn[-length:])
            length -= len(turn)
        return kept[::-1]

    history = sum(map(len, turns))
    if len(head) + history <= longest and cost(whole := join(head, turns)) <= budget:
        return whole
    if (bare := cost(frame := join("", []))) > budget:
        return frame[len(frame) - _largest_fitting(len(frame), lambda n: cost(frame[len(frame) - n :]), budget) :]
    history = min(history, longest)
    if cost(join(head, turns[-1:])) > budget:
        room = bare + (budget - bare) // 4
        reserved = end(_largest_fitting(min(history, len("".join(turns[-1:]))), lambda n: cost(join("", end(n))), room))
        head = head[: _largest_fitting(min(len(head), longest), lambda n: cost(join(head[:n], reserved)), budget)]
    if layout.by_message:
        last = _largest_fitting(len(end(history)), lambda n: cost(join(head, turns[len(turns) - n :])), budget)
        if last:
            return join(head, turns[-layout.in_steps(last) :])
    return join(head, end(_largest_fitting(history, lambda n: cost(join(head, end(n))), budget)))


def _largest_fitting(limit: int, cost: Callable[[int], int], room: int) -> int:
    """Find an amount up to `limit` whose cost fills the room, or fits while one more does not. Return 0 if none fits.

    Cost grows nearly in proportion, so interpolation finds it in a few tries. Every third try bisects, in case not.
    """
    low = 0
    high = limit
    tries = 0
    if (high_cost := cost(high)) <= room:
        return high
    low_cost = cost(low)
    while high - low > 1 and low_cost < room:
        share = 0.5 if (tries := tries + 1) % 3 == 0 else (room + 0.5 - low_cost) / (high_cost - low_cost)
        guess = min(max(low + round(share * (high - low)), low + 1), high - 1)
        if (guessed := cost(guess)) <= room:
            low = guess
            low_cost = guessed
        else:
            high = guess
            high_cost = guessed
    return low
