"""Calibration data in JSON Lines, in the shapes that trainers take."""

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
    """None for plain text. That may begin with a brace too, so the file's name or its first line must say JSON."""
    if location is None or not (location.lower().endswith((".json", ".jsonl")) or (is_json(text) and _opens(text))):
        return None
    try:
        return [_record(line, dict(fields)) for line, fields in json_rows(text)]
    except InvalidInputError as fault:
        raise unusable(location, fault) from None


def _opens(text: str) -> bool:
    with suppress(InvalidInputError):
        return next(json_rows(text), None) is not None
    return False


def _record(line: int, fields: Json) -> Chat | str:
    if (turns := _turns(fields)) is None:
        if isinstance(fields.get("text"), str):
            return str(fields["text"])
        raise InvalidInputError(f"line {line}: it has {', '.join(list(fields)[:8]) or 'nothing'}, and needs {_SHAPES}")
    try:
        tools = json.loads(given) if isinstance(given := fields.get("tools") or [], str) else given
        messages = [Message.model_validate(_message(turn)) for turn in turns]
        return Chat(messages_of(messages), tools_of([Tool.model_validate(each) for each in tools]), open_reply=False)
    except (ValueError, TypeError) as error:
        fault = describe(error) if isinstance(error, ValidationError) else "tools: should be a list"
        raise InvalidInputError(f"line {line}: {fault}") from None


def _turns(fields: Json) -> list[Any] | None:
    system = [{"role": "system", "content": fields["system"]}] if fields.get("system") else []
    if listed := next((fields[key] for key in _LISTS if isinstance(fields.get(key), list)), None):
        return [*system, *listed]
    if "instruction" in fields:
        asked = "\n\n".join(str(fields[key]) for key in ("instruction", "input") if fields.get(key))
        fields = {"prompt": asked, "completion": fields.get("output", fields.get("response"))}
    for keys in _PAIRS:
        if all(fields.get(key) for key in keys):
            sides = zip(("user", "assistant"), map(fields.get, keys), strict=True)
            said = [it if isinstance(it, list) else [{"role": role, "content": it}] for role, it in sides]
            return system + said[0] + said[1]
    return None


def _message(turn: Any) -> Any:
    """ShareGPT has other names for everything."""
    if not isinstance(turn, dict):
        return turn
    role = str(turn.get("role", turn.get("from"))).strip().lower()
    return {**turn, "role": _ROLES.get(role, role), "content": turn.get("content", turn.get("value"))}
