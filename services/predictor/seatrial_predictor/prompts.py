"""Formats a conversation, and shortens it to a budget of tokens."""

import re
from bisect import bisect_left
from collections.abc import Callable

from seatrial_common.contract.generation import Formatter
from seatrial_common.contract.predict import ChatMessage, PredictRequest

_FIELD = re.compile(r"\{(\w+)\}")
_LONGEST_TOKEN = 32  # In characters, on average. It bounds the work that a huge request can cause.


def fill(template: str, **fields: str) -> str:
    """One pass over the template, so braces in the values, and unknown ones in the template, stay text."""
    return _FIELD.sub(lambda match: fields.get(match[1], match[0]), template)


def build_prompt(request: PredictRequest, formatter: Formatter, count: Callable[[str], int], budget: int) -> str:
    """Drops the oldest history first. The persona is cut only when it would leave the history under a quarter."""
    names = {"bot_name": request.bot_name, "user_name": request.user_name}
    head = fill(formatter.memory_template, memory=request.memory, **names)
    head += fill(formatter.prompt_template, prompt=request.prompt, **names)
    turns = [
        fill(
            formatter.user_template if _is_user(turn, request) else formatter.bot_template,
            message=turn.message,
            **names,
        )
        for turn in request.chat_history
    ]
    history, cue = "".join(turns), fill(formatter.response_template, **names)

    def fits(text: str, room: int = budget) -> bool:
        return len(text) <= room * _LONGEST_TOKEN and count(text) <= room

    if fits(head + history + cue):
        return head + history + cue
    cue = _end(cue, fits)
    reserved = _end(history, lambda kept: fits(kept, budget // 4) and fits(kept + cue))
    if not fits(head + "".join(turns[-1:]) + cue):
        head = head[: _most(len(head), lambda length: fits(head[:length] + reserved + cue))]
    if formatter.truncate_by_message:
        whole = _most(len(turns), lambda last: fits(head + "".join(turns[len(turns) - last :]) + cue))
        if whole:
            return head + "".join(turns[-whole:]) + cue
    return head + _end(history, lambda kept: fits(head + kept + cue)) + cue


def _is_user(turn: ChatMessage, request: PredictRequest) -> bool:
    return turn.sender != request.bot_name and turn.sender.casefold() in ("user", request.user_name.casefold())


def _end(text: str, fits: Callable[[str], bool]) -> str:
    """The longest end of the text that fits."""
    return text[len(text) - _most(len(text), lambda length: fits(text[len(text) - length :])) :]


def _most(limit: int, fits: Callable[[int], bool]) -> int:
    """An amount up to the limit that was seen to fit while one more does not, or 0."""
    return limit if fits(limit) else bisect_left(range(1, limit), True, key=lambda amount: not fits(amount))
