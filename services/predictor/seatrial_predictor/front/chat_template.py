"""A repo's own chat template, given each conversation in a form that it takes."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.errors import SubmissionError
from seatrial_predictor.front.prompts import Conversation, Layout, Turn
from seatrial_predictor.front.renderer import Renderer, TemplateError

_REMEDY = "Submit it again, with the repo's chat template mended or with a formatter of templates."

Message = tuple[str, str]


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise SubmissionError("no_chat_template", "The formatter is chat_template, and the repo has none.", _REMEDY)
        # Thinking would spend the reply's few tokens. Templates that know nothing of it ignore the flag.
        variables = {**tokenizer.special_tokens_map, "enable_thinking": False}
        try:
            self._renderer = Renderer(tokenizer.get_chat_template(), variables)
            self._render([("user", "Hello.")])
        except ValueError as error:
            raise SubmissionError("invalid_chat_template", f"The repo's template fails. {error}", _REMEDY) from None
        self._takes_system = self._keeps("system", "user")
        self._takes_any_order = self._keeps("assistant", "assistant", "user", "user")

    def lay_out(self, conversation: Conversation, open_reply: bool = True) -> Layout:
        def join(head: str, messages: Sequence[str]) -> str:
            speakers = conversation.turns[len(conversation.turns) - len(messages) :]
            turns = [Turn(turn.by_user, message) for turn, message in zip(speakers, messages, strict=True)]
            return self._render(self._acceptable(head, turns), open_reply)

        head = _paragraphs([conversation.memory, conversation.prompt])
        return Layout(head, [turn.message for turn in conversation.turns], join, by_message=True)

    def _acceptable(self, head: str, turns: list[Turn]) -> list[Message]:
        """Where the template needs it, the user says the persona, speaks first, and never speaks twice in a row."""
        messages = [("user" if turn.by_user else "assistant", turn.message) for turn in turns]
        opening = [("system", head)] if head and self._takes_system else []
        if head and not self._takes_system:
            messages.insert(0, ("user", head))
        if not messages or (not self._takes_any_order and messages[0][0] != "user"):
            messages.insert(0, ("user", ""))
        if not self._takes_any_order:
            runs = groupby(messages, key=lambda message: message[0])
            messages = [(role, _paragraphs([text for _, text in run])) for role, run in runs]
        return opening + messages

    def _keeps(self, *roles: str) -> bool:
        """Some templates refuse what they cannot say, and others leave it out."""
        messages = [(role, f"Message {number}.") for number, role in enumerate(roles)]
        try:
            text = self._render(messages)
        except InvalidInputError:
            return False
        return all(content in text for _, content in messages)

    def _render(self, messages: list[Message], open_reply: bool = True) -> str:
        chat = [{"role": role, "content": content} for role, content in messages]
        try:
            return self._renderer.render(chat, open_reply)
        except TemplateError as error:
            raise InvalidInputError(f"chat_template: {error}") from None


def _paragraphs(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))
