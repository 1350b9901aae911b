"""Separates a model's answer from its thinking, whichever way the server sends the two."""

import re
from typing import Any, NamedTuple

_TAG = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_MARKS = {
    f"<{_TAG}>": f"</{_TAG}>",
    r"\[THINK\]": r"\[/THINK\]",
    "◁think▷": "◁/think▷",
    r"<\|channel>thought": r"<channel\|>",
    r"<\|channel\|>analysis": r"<\|channel\|>final(?: ?<\|constrain\|>\w+)?<\|message\|>",
    r"\Aanalysis(?=(?-i:[A-Z]))": "assistantfinal",  # The same marks, from a server that drops special tokens.
    r"to=self<\|message\|>": r"to=user<\|message\|>",
    r"<\|content_thinking\|>": r"<\|content_text\|>",
    r"<\|START_THINKING\|>": r"<\|END_THINKING\|>",
    r"<\|begin_of_thought\|>": r"<\|end_of_thought\|>",
    r"<\|inner_prefix\|>": r"<\|inner_suffix\|>",
    "<unused94>": "<unused95>",
    r"\AHere are my reasoning steps:": r"\[BEGIN FINAL RESPONSE\]",
}
"""Patterns for what opens a thought and what closes it."""
_MARK = re.compile(f"(?P<opener>{'|'.join(_MARKS)})|{'|'.join(_MARKS.values())}", re.IGNORECASE)
_GRANITE_THOUGHT = re.compile(r"\s*Here(?: is|'s) my thought process:.*?Here(?: is|'s) my response:", re.DOTALL)
_ANSWER_OPENER = re.compile(r"\s*(?:<\|START_RESPONSE\|>|<\|begin_of_solution\|>|<response>)")
_ANSWER_CLOSER = re.compile(
    r"(?:<\|(?:END_RESPONSE|end_of_solution|return|end|end_message|eot)\|>|</response>|\[END FINAL RESPONSE\])\s*\Z"
)
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking")


class Reply(NamedTuple):
    answer: str
    has_thought: bool
    began_in_thought: bool = False
    """The prompt opened a thought, so the text had only its closing mark."""


def read_message(message: dict[str, Any]) -> Reply:
    """Read an assistant's message. Its thinking may be in a field, in parts of its content, or in its text."""
    content = message.get("content") or message.get("refusal") or ""
    has_separate_thought = any(message.get(field) for field in _REASONING_FIELDS)
    if isinstance(content, list):
        answer_parts = [part for part in content if part.get("type") not in _REASONING_FIELDS]
        has_separate_thought |= len(answer_parts) < len(content)
        content = "".join(part.get("text") or part.get("refusal") or "" for part in answer_parts)
    reply = _without_thoughts(str(content))
    return reply._replace(has_thought=has_separate_thought or reply.has_thought)


def _without_thoughts(text: str) -> Reply:
    if granite := _GRANITE_THOUGHT.match(text):
        return Reply(text[granite.end() :], True)
    pieces = list[str]()
    start: int | None = 0  # Where the current piece of the answer begins. None within a thought.
    marks = [mark for mark in _MARK.finditer(text) if not _is_mention(mark)]
    for mark in marks:
        if mark["opener"]:
            pieces += [] if start is None else [text[start : mark.start()]]
            start = None
        else:
            pieces = pieces if start is None else []  # With no opener, all that came before was thought.
            start = mark.end()
    if not marks:
        return Reply(text, False)
    answer = "".join(pieces) + ("" if start is None else text[start:])
    opener = _ANSWER_OPENER.match(answer)
    answer = _ANSWER_CLOSER.sub("", answer[opener.end() if opener else 0 :])
    return Reply(answer, True, began_in_thought=not marks[0]["opener"])


def _is_mention(mark: re.Match[str]) -> bool:
    """Return whether the text only mentions the mark, in quotes or as a word of a sentence."""
    before = mark.string[max(0, mark.start() - 2) : mark.start()]
    after = mark.string[mark.end() : mark.end() + 2]
    is_quoted = before[-1:] in ("`", '"', "'") and after[:1] == before[-1:] and after != "``"
    return is_quoted or bool(re.fullmatch(r"[\w,] ", before) and re.match(r" [a-z]|[.,;)]", after))
