"""Reads calibration data in JSON Lines, in the shapes that trainers take."""

import json
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from seatrial_common.contract.inbound import InvalidInputError, describe
from seatrial_common.contract.openai_chat import Message, Tool
from seatrial_common.userfiles.rows import is_json, json_rows
from seatrial_models.chat.conversation import Chat, messages_of, tools_of
from seatrial_models.configs import Json
from seatrial_quantizer.texts import unusable

_LISTS = ("messages", "conversations", "conversation")
_PAIRS = (("prompt", "completion"), ("prompt", "chosen"), ("prompt", "response"), ("question", "answer"))
_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant", "observation": "tool"}
_SHAPES = "messages, conversations, text, prompt and completion, or instruction and output"


def read_records(location: str | None, text: str) -> list[Chat | str] | None:
    """Return a file's chats and texts, or None for plain text.

    Plain text may begin with a brace too, so the file's name or its first line must show that it is JSON.
    """
    if location is None or not (
        location.lower().endswith((".json", ".jsonl")) or (is_json(text) and _starts_with_json_row(text))
    ):
        return None
    try:
        return [_record(line, dict(fields)) for line, fields in json_rows(text)]
    except InvalidInputError as fault:
        raise unusable(location, fault) from None


def _starts_with_json_row(text: str) -> bool:
    with suppress(InvalidInputError):
        return next(json_rows(text), None) is not None
    return False


def _record(line: int, fields: Json) -> Chat | str:
    if (turns := _turns(fields)) is None:
        if isinstance(fields.get("text"), str):
            return str(fields["text"])
        raise InvalidInputError(f"line {line}: it has {', '.join(list(fields)[:8]) or 'nothing'}, and needs {_SHAPES}")
    try:
        tools = json.loads(raw_tools) if isinstance(raw_tools := fields.get("tools") or [], str) else raw_tools
        messages = [Message.model_validate(_message(turn)) for turn in turns]
        return Chat(messages_of(messages), tools_of([Tool.model_validate(each) for each in tools]), open_reply=False)
    except (ValueError, TypeError) as error:
        fault = describe(error) if isinstance(error, ValidationError) else "tools: should be a list"
        raise InvalidInputError(f"line {line}: {fault}") from None


def _turns(fields: Json) -> list[Any] | None:
    """Return a record's chat turns, or None if it is not a conversation in a known shape."""
    system = [{"role": "system", "content": fields["system"]}] if fields.get("system") else []
    if listed := next((fields[key] for key in _LISTS if isinstance(fields.get(key), list)), None):
        return [*system, *listed]
    if "instruction" in fields:
        prompt = "\n\n".join(str(fields[key]) for key in ("instruction", "input") if fields.get(key))
        fields = {"prompt": prompt, "completion": fields.get("output", fields.get("response"))}
    for keys in _PAIRS:
        if all(fields.get(key) for key in keys):
            sides = zip(("user", "assistant"), map(fields.get, keys), strict=True)
            messages = [
                value if isinstance(value, list) else [{"role": role, "content": value}] for role, value in sides
            ]
            return system + messages[0] + messages[1]
    return None


def _message(turn: Any) -> Any:
    """Rename a turn's fields and role from ShareGPT's names to OpenAI's."""
    if not isinstance(turn, dict):
        return turn
    role = str(turn.get("role", turn.get("from"))).strip().lower()
    return {**turn, "role": _ROLES.get(role, role), "content": turn.get("content", turn.get("value"))}
