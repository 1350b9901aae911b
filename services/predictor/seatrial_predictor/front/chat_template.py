"""Builds prompts with a repo's chat template, and learns from the template how the model's replies are formatted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.errors import SubmissionError
from seatrial_models.chat.adaptations import opening_systems
from seatrial_models.chat.conversation import Chat, text_of
from seatrial_models.chat.renderer import TemplateError
from seatrial_models.chat.template import Rendered, Template
from seatrial_models.configs import Json
from seatrial_predictor.front.calls.learning import learn_syntax
from seatrial_predictor.front.calls.syntax import CallSyntax
from seatrial_predictor.front.layout import Conversation, Layout
from seatrial_predictor.front.thoughts import THINK, thought_marks

NO_THINKING = {"enable_thinking": False}
"""Turns off thinking, which would spend a short reply's few tokens. Other templates ignore the flag."""

_REMEDY = "Submit it again, with the repo's chat template mended or with a formatter of templates."

Message = Json


class ChatTemplate:
    """A repo's chat template, checked to render, with the template variables that the submitter set."""

    def __init__(self, tokenizer: Any, variables: Json | None = None) -> None:
        if not tokenizer.chat_template:
            raise SubmissionError("no_chat_template", "The formatter is chat_template, and the repo has none.", _REMEDY)
        self.variables = variables or {}
        try:
            self._template = Template(tokenizer)
            self._template.render(Chat([{"role": "user", "content": "Hello."}], variables=self.variables))
        except TemplateError as error:
            raise SubmissionError("invalid_chat_template", f"The repo's template fails. {error}", _REMEDY) from None
        self.mentions = self._template.mentions
        self.thoughts = thought_marks(self.mentions)

    @cached_property
    def turn_end(self) -> str:
        """The text that follows the assistant's message. Some templates end a turn only by opening the next."""
        example = [("user", "Ahoy"), ("assistant", "Aye"), ("user", "Avast")]
        for length in (2, 3):
            messages = [{"role": role, "content": text} for role, text in example[:length]]
            try:
                text = self._template.render(Chat(messages, variables=self.variables, open_reply=False)).text
            except TemplateError:
                continue
            after = text.rpartition("Aye")[2].partition("Avast")[0]
            if after := after.removeprefix(self.thoughts.close if self.thoughts else "").rstrip():
                return after
        return ""

    @cached_property
    def call_syntax(self) -> CallSyntax | None:
        with _as_invalid_input():
            return learn_syntax(self._template, self.thoughts or THINK)

    def render(self, chat: Chat) -> Rendered:
        with _as_invalid_input():
            return self._template.render(chat)

    def lay_out(self, conversation: Conversation, open_reply: bool = True) -> Layout:
        """Lay out a conversation from `/predict`, for the model or for the reward model."""
        persona = "\n\n".join(filter(None, [conversation.memory, conversation.prompt]))
        messages = [{"role": "system", "content": persona}] if persona else []
        for turn in conversation.turns:
            named = {"name": turn.name} if turn.name else {}
            messages.append({"role": "user" if turn.by_user else "assistant", "content": turn.message, **named})
        if not conversation.turns:
            messages.append({"role": "user", "content": ""})
        return self.lay_out_chat(Chat(messages, [], NO_THINKING | self.variables, open_reply, persona=True))

    def lay_out_chat(self, chat: Chat) -> Layout:
        """Split a chat into the parts that truncation may cut. A message that is not cut stays as it was sent."""
        opening = opening_systems(chat)
        history = chat.messages[len(opening) :]
        whole_head = "\n\n".join(map(text_of, opening))

        def join(head: str, texts: Sequence[str]) -> str:
            cut_head = [{"role": "system", "content": head}] if head else []
            kept = zip(history[len(history) - len(texts) :], texts, strict=True)
            turns = [message if text == text_of(message) else {**message, "content": text} for message, text in kept]
            nothing = [{"role": "assistant" if chat.continues else "user", "content": ""}] if history else []
            messages = [*(opening if head == whole_head else cut_head), *(turns or nothing)]
            return self.render(chat.with_messages(messages)).text

        return Layout(whole_head, [text_of(message) for message in history], join, by_message=True)


@contextmanager
def _as_invalid_input() -> Iterator[None]:
    """Report a template's error as invalid input."""
    try:
        yield
    except TemplateError as error:
        raise InvalidInputError(f"chat_template: {error}") from None
