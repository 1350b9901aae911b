"""Splits a message of the feedback stream into a row for the log and a bare vote. Nothing here does I/O."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from seatrial_common.contract.feedback import Battle, Thumbs, parse_feedback
from seatrial_common.contract.feedback_log import FeedbackRow, feedback_row_id, request_id_in
from seatrial_common.contract.inbound import load_object
from seatrial_common.contract.openai_chat import Message

ARENA = "arena-"
"""The prefix of an arena battle's id."""

_COUNTED_IN_A_THUMB = {"kind", "submission_id", "thumbs_up", "feedback_id"}
_USER_KEYS = ("user_id", "user", "voter")
"""The keys under which a message with unknown fields may name its user."""


@dataclass(frozen=True)
class Split:
    """A feedback message, divided into what goes to the log and what stays in the stream."""

    fields: dict[str, Any]
    """The fields of its row in the log."""
    bare_vote: str | None
    """What replaces it in the stream. None if it has nothing but the vote, and stays as it is."""

    def row(self, seq: int, time: datetime) -> FeedbackRow:
        return FeedbackRow(id=feedback_row_id(seq, time), seq=seq, time=time, **self.fields)


def split(data: bytes) -> Split | None:
    """Return a message's parts, or None for a battle that has no text and no replies in the log."""
    try:
        vote = parse_feedback(data)
    except ValueError:
        return Split({"kind": "unreadable", **_as_original(data)}, "{}")
    extra = _as_original(data) if _has_unknown_fields(data, vote) else {}
    if isinstance(vote, Thumbs):
        is_bare = not extra and vote.model_dump(exclude_defaults=True).keys() <= _COUNTED_IN_A_THUMB
        bare_vote = None if is_bare else vote.model_dump_json(include=_COUNTED_IN_A_THUMB, exclude_none=True)
        return Split(extra | _thumb_fields(vote), bare_vote)
    if not (extra or vote.battle_id.startswith(ARENA)):
        return None
    fields = vote.model_dump(include={"kind", "battle_id", "loser", "outcome"}) | {"model": vote.winner}
    return Split(fields | extra, vote.model_dump_json(exclude_none=True) if extra else None)


def _thumb_fields(thumbs: Thumbs) -> dict[str, Any]:
    fields = {
        "model": thumbs.submission_id,
        "user": thumbs.user_id,
        "alias": thumbs.alias,
        "feedback_id": thumbs.feedback_id,
        "request_id": request_id_in(thumbs.feedback_id) or thumbs.request_id,
        "text": thumbs.text,
        "conversation": thumbs.conversation,
        "correction": thumbs.correction and _as_message(thumbs.correction),
    }
    return {name: value for name, value in fields.items() if value} | {"thumbs_up": thumbs.thumbs_up}


def _as_message(correction: str | Message) -> dict[str, Any]:
    """Return a correction in the form of a recorded reply, whose content is one text."""
    message = Message(role="assistant", content=correction) if isinstance(correction, str) else correction
    parts = message.content
    text = "".join(part.get("text", "") for part in parts) if isinstance(parts, list) else parts
    return message.model_dump(mode="json", include={"role", "tool_calls"}, exclude_none=True) | {"content": text}


def _has_unknown_fields(data: bytes, vote: Battle | Thumbs) -> bool:
    """Return whether parsing has left anything out, such as a publisher's own fields or a CloudEvent's envelope."""
    try:
        return not _is_within(load_object(data), vote.model_dump(mode="json"))
    except ValueError:
        return True


def _is_within(given: object, parsed: object) -> bool:
    if isinstance(given, dict) and isinstance(parsed, dict):
        return all(key in parsed and _is_within(value, parsed[key]) for key, value in given.items())
    if isinstance(given, list) and isinstance(parsed, list):
        return len(given) == len(parsed) and all(map(_is_within, given, parsed))
    return given == parsed or str(given) == parsed  # An id may be sent as a number.


def _as_original(data: bytes) -> dict[str, Any]:
    """Return the whole message, with the user whom it seems to name. It need not be valid JSON."""
    text = data.decode(errors="backslashreplace")
    for key in _USER_KEYS:
        if found := re.search(rf'"{key}"\s*:\s*("(?:[^"\\]|\\.)+"|\d+)', text):
            with suppress(ValueError):
                return {"original": text, "user": str(json.loads(found[1]))}
    return {"original": text}
