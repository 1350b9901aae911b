"""Rewrites OpenAI's messages in the form that TRL's trainers and transformers' chat templates take."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic_core import from_json

from seatrial_common.contract.examples import Example
from seatrial_common.contract.openai_chat import Message, Tool

Json = dict[str, Any]


class UnusableError(ValueError):
    """An example cannot be exported. The message is the reason that is counted, and holds no user's text."""


@dataclass(frozen=True)
class Exchange:
    """An example in TRL's form."""

    example: Example
    prompt: list[Json]
    tools: list[Json]
    reply: Json | None
    """None if the reply is empty or has a malformed call. A correction may still make the exchange usable."""
    correction: Json | None
    beaten: Json | None

    @classmethod
    def of(cls, example: Example) -> Self:
        messages = example.request.get("messages")
        if not isinstance(messages, list):
            raise UnusableError("not a chat")
        try:
            prompt = [_converted(each) for each in messages]
            tools = [Tool.model_validate(each) for each in example.request.get("tools") or []]
        except (ValueError, TypeError):
            raise UnusableError("has an image or a malformed tool call") from None
        if not prompt or prompt[-1]["role"] not in ("user", "tool"):
            raise UnusableError("does not end with a message to reply to")
        schemas = [tool.model_dump(exclude={"function": {"strict"}}, exclude_none=True) for tool in tools]
        return cls(example, prompt, schemas, *map(_usable_reply, (example.reply, example.correction, example.beaten)))

    @cached_property
    def prompt_key(self) -> str:
        return key_of(*self.prompt) + json.dumps(self.tools, sort_keys=True)

    @property
    def owner(self) -> str:
        """Whose exchange it is. Without a user, the turns of one conversation are kept together by how it began."""
        first = next((each for each in self.prompt if each["role"] == "user"), self.prompt[0])
        return f"user {self.example.user}" if self.example.user else f"conversation {key_of(first)}"


def key_of(*messages: Json) -> str:
    """Return a text that is equal for messages which differ only in spacing, thinking, or the ids of their calls."""
    return json.dumps(
        [
            (each["role"], each["content"].split(), [call["function"] for call in each.get("tool_calls", [])])
            for each in messages
        ],
        sort_keys=True,
    )


def _usable_reply(message: Mapping[str, Any] | None) -> Json | None:
    try:
        reply = _converted(message) if message else None
    except ValueError:
        return None
    return reply if reply and (reply["content"].strip() or "tool_calls" in reply) else None


def _converted(fields: object) -> Json:
    """Return a message whose content is one text, and whose calls have objects as their arguments."""
    message = Message.model_validate(fields)
    content = message.content or ""
    converted = message.model_dump(include={"name", "tool_call_id", "reasoning_content"}, exclude_none=True)
    if message.tool_calls:
        converted["tool_calls"] = [
            call.model_dump(exclude_none=True)
            | {"function": {"name": call.function.name, "arguments": _as_object(call.function.arguments)}}
            for call in message.tool_calls
        ]
    return {
        "role": "system" if message.role == "developer" else message.role,
        "content": content if isinstance(content, str) else "\n".join(part["text"] for part in content),
        **converted,
    }


def _as_object(arguments: str | Json) -> Json:
    parsed = from_json(arguments.strip() or "{}", allow_inf_nan=False) if isinstance(arguments, str) else arguments
    if not isinstance(parsed, dict):
        raise ValueError("a call's arguments should be an object")
    return parsed
