"""Ways to restate a conversation for a template that refuses it or would lose part of it.

Each keeps all that was said, and who said it. Each goes by the conversation's shape alone, and never by its words.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby, takewhile

from seatrial_models.chat.conversation import Chat, text_of
from seatrial_models.configs import Json

Adaptation = Callable[[Chat], Chat]

CALL_OPENER = "<tool_call>"
_SYSTEM_ROLES = ("system", "developer")
_ABOUT_TOOLS = f"""You can call these tools:
{{tools}}

To call one, answer with {CALL_OPENER}{{{{"name": ..., "arguments": {{{{...}}}}}}}}</tool_call>"""


def parts_joined(chat: Chat) -> Chat:
    """Turn each message's list of content parts into one string."""
    return chat.each(lambda message: {**message, "content": text_of(message)} if "content" in message else message)


def text_in_parts(chat: Chat) -> Chat:
    """Turn each message's string content into a list of one text part."""

    def change(message: Json) -> Json:
        text = message.get("content")
        return {**message, "content": [{"type": "text", "text": text}]} if isinstance(text, str) else message

    return chat.each(change)


def arguments_as_text(chat: Chat) -> Chat:
    """Turn the arguments of each tool call into a JSON string."""

    def change(call: Json) -> Json:
        arguments = call["function"]["arguments"]
        text = arguments if isinstance(arguments, str) else _json(arguments)
        return {**call, "function": {**call["function"], "arguments": text}}

    return chat.each(
        lambda message: (
            {**message, "tool_calls": [*map(change, message["tool_calls"])]} if "tool_calls" in message else message
        )
    )


def developer_as_system(chat: Chat) -> Chat:
    return chat.each(lambda message: {**message, "role": "system"} if message["role"] == "developer" else message)


def blanks_filled(chat: Chat) -> Chat:
    """Fill in the optional fields that many templates assume, and make call ids nine characters long for Mistral's."""

    def short(call_id: str | None) -> str:
        return call_id if call_id and len(call_id) == 9 else hashlib.sha256((call_id or "").encode()).hexdigest()[:9]

    def change(message: Json) -> Json:
        calls = [{**call, "id": short(call.get("id"))} for call in message.get("tool_calls", [])]
        answers = {"tool_call_id": short(message.get("tool_call_id"))} if message["role"] == "tool" else {}
        return {**message, "content": message.get("content", ""), **answers, **({"tool_calls": calls} if calls else {})}

    def described(tool: Json) -> Json:
        function = {**tool["function"], "description": tool["function"].get("description", "")}
        parameters = {"type": "object", "properties": {}, **function.get("parameters", {})}
        return {**tool, "function": {**function, "parameters": parameters}}

    return replace(chat.each(change), tools=[described(tool) for tool in chat.tools])


def names_in_text(chat: Chat) -> Chat:
    """Move each speaker's name into the text of the message."""
    return chat.each(lambda message: message if message["role"] == "tool" else _named(message))


def opening_systems_joined(chat: Chat) -> Chat:
    """Merge the leading system messages into one."""
    opening = opening_systems(chat)
    return chat.with_messages([_joined(opening), *chat.messages[len(opening) :]]) if opening else chat


def later_systems_by_user(chat: Chat) -> Chat:
    """Turn the system messages after the leading ones into labelled user messages."""
    opening = opening_systems(chat)
    return chat.with_messages([*opening, *map(_by_user, chat.messages[len(opening) :])])


def one_call_per_message(chat: Chat) -> Chat:
    """Give each tool call a message of its own, with the assistant's text before it and its result after it."""
    messages = []
    waiting: list[Json] = []
    for message in chat.messages:
        count = 1 if message["role"] == "tool" else len(waiting)
        messages += waiting[:count]
        waiting = waiting[count:]
        if calls := message.get("tool_calls"):
            waiting = [{"role": "assistant", "content": "", "tool_calls": [call]} for call in calls]
            if text_of(message).strip() or "name" in message:
                messages.append({key: value for key, value in message.items() if key != "tool_calls"})
        else:
            messages.append(message)
    return chat.with_messages(messages + waiting)


def tools_in_text(chat: Chat) -> Chat:
    """Write tools, calls and results as text, in the tags that most models know from Hermes and Qwen."""

    def change(message: Json) -> Json:
        if message["role"] == "tool":
            return {"role": "user", "content": f"<tool_response>\n{text_of(_named(message))}\n</tool_response>"}
        if "tool_calls" not in message:
            return message
        calls = [f"{CALL_OPENER}{_json(call['function'])}</tool_call>" for call in message["tool_calls"]]
        rest = {key: value for key, value in message.items() if key != "tool_calls"}
        return {**rest, "content": "\n".join(filter(None, [text_of(message), *calls]))}

    messages = chat.each(change).messages
    if chat.tools:
        about = _ABOUT_TOOLS.format(tools="\n".join(_json(tool["function"]) for tool in chat.tools))
        opening = opening_systems(chat)
        messages = [_joined([*opening, {"role": "system", "content": about}]), *messages[len(opening) :]]
    return replace(chat, messages=messages, tools=[])


def roles_alternating(chat: Chat) -> Chat:
    """Merge each role's consecutive messages, and start with a user message, adding an empty one if needed."""
    opening = opening_systems(chat)
    rest = chat.messages[len(opening) :]
    if not rest or rest[0]["role"] != "user":
        rest = [{"role": "user", "content": ""}, *rest]
    runs = groupby(
        rest, lambda message: message["role"] if message["role"] != "tool" and "tool_calls" not in message else object()
    )
    return chat.with_messages([*opening, *(_joined(list(run)) for _, run in runs)])


def user_speaks_last(chat: Chat) -> Chat:
    """Add an empty user message if a reply would otherwise follow the assistant's."""
    if chat.open_reply and chat.messages and chat.messages[-1]["role"] == "assistant":
        return chat.with_messages([*chat.messages, {"role": "user", "content": ""}])
    return chat


def system_first(chat: Chat) -> Chat:
    """Add an empty system message if the chat does not start with one."""
    return chat if opening_systems(chat) else chat.with_messages([{"role": "system", "content": ""}, *chat.messages])


def all_systems_by_user(chat: Chat) -> Chat:
    """Turn every system message into a user message, labelled unless it is a persona."""
    messages = [each for each in chat.messages if each["role"] not in _SYSTEM_ROLES or text_of(each)]
    if chat.persona and messages and messages[0]["role"] == "system":
        messages[0] = {**messages[0], "role": "user"}
    return chat.with_messages([_by_user(message) for message in messages])


FORMS: tuple[tuple[Adaptation, ...], ...] = tuple(
    (*content, *arguments)
    for arguments in ((), (arguments_as_text,))
    for content in ((), (parts_joined,), (text_in_parts,))
)
"""The alternative encodings of content and arguments. They exclude each other, and change nothing visible."""

_MILD = (
    blanks_filled,
    names_in_text,
    opening_systems_joined,
    later_systems_by_user,
    one_call_per_message,
    tools_in_text,
)
ESCALATIONS: tuple[tuple[Adaptation, ...], ...] = (
    (*_MILD, roles_alternating, user_speaks_last, system_first),
    (*_MILD, all_systems_by_user, roles_alternating, user_speaks_last),
)
"""Adaptations from the mildest up: for a template that takes a system message, and for one that does not."""


def opening_systems(chat: Chat) -> list[Json]:
    """Return the system and developer messages that the chat starts with."""
    return list(takewhile(lambda message: message["role"] in _SYSTEM_ROLES, chat.messages))


def _named(message: Json) -> Json:
    rest = {key: value for key, value in message.items() if key != "name"}
    return {**rest, "content": f"{message['name']}: {text_of(message)}"} if "name" in message else message


def _by_user(message: Json) -> Json:
    if message["role"] not in _SYSTEM_ROLES:
        return message
    return {"role": "user", "content": f"System: {text_of(_named(message))}"}


def _joined(run: list[Json]) -> Json:
    if len(run) == 1:
        return run[0]
    return {"role": run[0]["role"], "content": "\n\n".join(filter(None, (text_of(_named(each)) for each in run)))}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
