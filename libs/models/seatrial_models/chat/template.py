"""Renders a conversation as transformers does, and adapts it only if the template would refuse or lose part of it.

What a template loses is found by rendering the conversation's shape, in which each text is a mark of its own. Looking
for the texts themselves would take a trimmed space or a dropped thought for a loss.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, reduce
from itertools import count
from typing import Any, NamedTuple

from seatrial_models.chat.adaptations import ESCALATIONS, FORMS, Adaptation, developer_as_system, tools_in_text
from seatrial_models.chat.conversation import Chat
from seatrial_models.chat.renderer import Renderer, TemplateError, TemplateLimitError
from seatrial_models.configs import Json

_MARK = re.compile(r"zq\d+qz")
_PRINTED_PARTS = re.compile(r"""['"]text['"]: ['"]zq\d""")
"""A template that expects a text has printed a list of parts."""
_KEPT_SHAPES = 32


class Rendered(NamedTuple):
    """A prompt's text, and whether its tools had to be written into the messages."""

    text: str
    tools_in_text: bool


class Template:
    """A tokenizer's chat template, which adapts a conversation where needed. The tokenizer must have a template."""

    def __init__(self, tokenizer: Any) -> None:
        try:
            self._sources = {tools: tokenizer.get_chat_template(tools=[] if tools else None) for tools in (False, True)}
        except ValueError as error:
            raise TemplateError(str(error)) from None
        variables = tokenizer.special_tokens_map
        self._renderer = cache(lambda source: Renderer(source, variables))
        self._plan = lru_cache(_KEPT_SHAPES)(self._plan_for)

    def mentions(self, word: str) -> bool:
        return any(word in source for source in self._sources.values())

    def render(self, chat: Chat) -> Rendered:
        if not self.mentions("developer"):  # It is OpenAI's new name for the role, which few models have seen.
            chat = developer_as_system(chat)
        steps = self._plan(json.dumps(vars(_shape_of(chat))))
        return Rendered(self._render_unadapted(_adapted(chat, steps)), tools_in_text in steps)

    def _render_unadapted(self, chat: Chat) -> str:
        options = {"add_generation_prompt": chat.open_reply, **chat.variables}
        options |= {"tools": chat.tools or None, "continue_final_message": chat.continues}
        return self._renderer(self._sources[bool(chat.tools)]).render(chat.messages, options)

    def _plan_for(self, shape_json: str) -> tuple[Adaptation, ...]:
        """Find the adaptations that a conversation's shape needs.

        It adds steps until the template keeps everything, and then removes each step that is not needed.
        """
        shape = Chat(**json.loads(shape_json))
        wanted = set(_MARK.findall(json.dumps([shape.messages, shape.tools])))
        faults: dict[str, str | None] = {}

        def works(steps: Sequence[Adaptation]) -> bool:
            adapted = _adapted(shape, steps)
            if (key := repr(adapted)) not in faults:
                faults[key] = self._fault(adapted, wanted)
            return faults[key] is None

        for steps in _attempts():
            if works(steps):
                for step in reversed(steps):
                    fewer = tuple(each for each in steps if each is not step)
                    steps = fewer if works(fewer) else steps
                return steps
        raise TemplateError(next(iter(faults.values())))

    def _fault(self, shape: Chat, wanted: set[str]) -> str | None:
        """Return why the template cannot render a shape with all of its marks, or None if it can."""
        if not shape.messages:
            return "there is no message"
        try:
            text = self._render_unadapted(shape)
        except TemplateLimitError:
            raise
        except TemplateError as error:
            return str(error)
        lost = wanted - set(_MARK.findall(text.lower())) or _PRINTED_PARTS.search(text)
        return "it leaves out part of the conversation" if lost else None


def _attempts() -> Iterator[tuple[Adaptation, ...]]:
    """Yield the sequences of adaptations to try, mildest first. Tools are put in text only if nothing else will do."""
    for may_restate_tools in (False, True):
        for escalation in ESCALATIONS:
            steps = [step for step in escalation if may_restate_tools or step is not tools_in_text]
            yield from ((*steps[:height], *form) for height in range(len(steps) + 1) for form in FORMS)


def _adapted(chat: Chat, steps: Sequence[Adaptation]) -> Chat:
    return reduce(lambda so_far, step: step(so_far), steps, chat)


def _shape_of(chat: Chat) -> Chat:
    """Replace each text of a chat with a unique mark.

    Earlier thoughts get no mark, since templates drop them on purpose. Nor does a tool's name in its result.
    """
    marks = (f"zq{number}qz" for number in count())

    def marked(text: str) -> str:
        return next(marks) if text.strip() else text

    def function(original: Json) -> Json:
        arguments = original.get("arguments")
        shown = {"key": next(marks)} if arguments and isinstance(arguments, dict) else arguments and next(marks)
        return {**original, "name": next(marks), **({"arguments": shown} if arguments else {})}

    def calls(original: list[Json]) -> list[Json]:
        return [{**each, "function": function(each["function"])} for each in original]

    def message(original: Json) -> Json:
        shape = dict(original)
        if isinstance(content := original.get("content"), str):
            shape["content"] = marked(content)
        elif content:
            shape["content"] = [{**part, "text": marked(part["text"])} for part in content]
        if "name" in original and original["role"] != "tool":
            shape["name"] = next(marks)
        if "reasoning_content" in original:
            shape["reasoning_content"] = "thought"
        if "tool_calls" in original:
            shape["tool_calls"] = calls(original["tool_calls"])
        return shape

    return replace(chat.each(message), tools=calls(chat.tools))
