"""Represents a conversation in the form that chat templates take."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from seatrial_common.contract.openai_chat import Message, Tool, ToolCall
from seatrial_models.configs import Json


@dataclass(frozen=True)
class Chat:
    """The messages, tools and options that a chat template renders."""

    messages: list[Json]
    tools: list[Json] = field(default_factory=list)
    variables: Json = field(default_factory=dict)
    open_reply: bool = True
    continues: bool = False
    """Whether the reply continues the last message."""
    persona: bool = False
    """Whether the opening system message only sets the scene, and so needs no label if it becomes a user's."""

    def with_messages(self, messages: list[Json]) -> "Chat":
        return replace(self, messages=messages)

    def each(self, change: Callable[[Json], Json]) -> "Chat":
        return self.with_messages([change(message) for message in self.messages])


def messages_of(messages: Sequence[Message]) -> list[Json]:
    """Convert OpenAI's messages to transformers' form, with no empty field and with a call's arguments as an object."""
    return [
        message.model_dump(exclude_none=True, exclude={"prefix", "tool_calls"})
        | ({"tool_calls": [_call(each) for each in message.tool_calls]} if message.tool_calls else {})
        for message in messages
    ]


def tools_of(tools: Sequence[Tool]) -> list[Json]:
    return [{"type": "function", "function": tool.function.model_dump(exclude_unset=True)} for tool in tools]


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def _call(call: ToolCall) -> Json:
    arguments: Any = call.function.arguments or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = parsed if isinstance(parsed := json.loads(arguments), dict) else arguments
    function = {"name": call.function.name, "arguments": arguments}
    return {**({"id": call.id} if call.id else {}), "type": "function", "function": function}
