"""The rows of the request log's table of feedback."""

import re
from datetime import datetime
from typing import Any, Literal

from seatrial_common.contract.predict import ChatMessage
from seatrial_common.contract.request_log import REQUEST_ID_PATTERN, Row, milliseconds


class FeedbackRow(Row):
    """One message of the feedback stream: a thumb, an arena vote, or any other that has text."""

    TABLE = "feedback"
    CONTENT = ("text", "conversation", "correction", "original")

    seq: int
    """Its sequence in the stream `FEEDBACK`."""
    kind: Literal["thumbs", "battle", "unreadable"] = "thumbs"
    request_id: str | None = None
    """The record of the reply that was rated. For an arena vote, that of the winner's reply."""
    user_from_record: bool = False
    """Whether `user` is that record's, because the feedback named none."""
    alias: str | None = None
    model: str | None = None
    """The model or blend that was rated, or that won the battle."""
    feedback_id: str | None = None
    """Of a model's thumbs with the same one, only the last counts."""
    thumbs_up: bool | None = None
    battle_id: str | None = None
    """Of the votes with the same one, only the first counts."""
    loser: str | None = None
    loser_request_id: str | None = None
    outcome: str | None = None
    """`win`, `tie` or `both_bad`."""
    text: str | None = None
    conversation: list[ChatMessage] | None = None
    correction: dict[str, Any] | None = None
    """The reply that should have been given, as an assistant's message."""
    original: str | None = None
    """The whole message as it was published, if it had anything for which there is no column."""


def feedback_row_id(seq: int, time: datetime) -> str:
    """Return the id of a message's row. It has the time, because a restored stream gives its sequences out again."""
    return f"fb_{milliseconds(time):012x}{seq:012x}"


def example_id(row_id: str, request_id: str | None) -> str:
    """Return the id under which a thumb's conversation is exported.

    An exported case is known by an id in a request's form, so a thumb that names no request gets one from its row's.
    """
    return request_id_in(request_id) or f"req_{row_id.removeprefix('fb_')}0000"


def request_id_in(text: str | None) -> str | None:
    """Return the request id that a feedback id or a case's id contains."""
    found = re.search(REQUEST_ID_PATTERN, text or "")
    return found[0] if found else None


def quoted_for(case_id: str | None, text: str | None) -> str | None:
    """Return what a server said of a case, for an error. Errors are kept for ever, so none may quote a user."""
    return "its words are left out, since they may quote a user" if request_id_in(case_id) else text
