"""How reasoning models set their thinking apart from their answer."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class ThoughtMarks:
    open: str
    close: str
    framing: tuple[str, ...] = ()
    """What else stands around the answer. The first of these, if any, begins it."""

    def is_open_in(self, text: str) -> bool:
        return text.rfind(self.open) > text.rfind(self.close)

    def is_opened_by(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.open)

    def skipped(self, prompt: str) -> str:
        """The prompt, such that the answer comes at once."""
        if self.is_opened_by(prompt):
            return f"{prompt}\n{self.close}\n\n"
        return prompt + "".join(self.framing[:1])


THINK = ThoughtMarks("<think>", "</think>")
_BY_SIGN = {
    "</think>": THINK,
    "[/THINK]": ThoughtMarks("[THINK]", "[/THINK]"),
    "<channel|>": ThoughtMarks("<|channel>thought", "<channel|>"),
    "<|channel|>analysis": ThoughtMarks(
        "<|channel|>analysis<|message|>",
        "<|end|>",
        ("<|channel|>final<|message|>", "<|start|>assistant", "<|channel|>commentary"),
    ),
    "to=self": ThoughtMarks(" to=self<|message|>", "<|eom|>", (" to=user<|message|>", "<|start|>assistant")),
    "<|content_thinking|>": ThoughtMarks("<|content_thinking|>", "<|end_message|>", ("<|content_text|>",)),
    "<think>": THINK,
}
"""By what a template of that style contains."""


def thought_marks(mentions: Callable[[str], bool]) -> ThoughtMarks | None:
    return next((marks for sign, marks in _BY_SIGN.items() if mentions(sign)), None)
