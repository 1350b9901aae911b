"""Adapts a chat request to a server that refuses its form, such as a parameter's name or a system message."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

Body = dict[str, Any]

_NOT_ABOUT_THE_REQUEST = (401, 403, 404, 408, 421, 429)
_ABOUT_THE_FORM = re.compile(
    r"template|jinja|\broles?\b|system (?:message|prompt|turn)|param|unsupported|not support|invalid_request"
    r"|max_\w*tokens|\bseed\b|temperature",
    re.IGNORECASE,
)
_ABOUT_THE_PROMPT = re.compile(
    r"context[ _](?:length|size|window)|model length|too long|HTTP 413|must have less than|`inputs` tokens"
    r"|content[ _](?:filter|policy|management)",
    re.IGNORECASE,
)


def is_refusal(status: int | None, detail: str) -> bool:
    """Return whether the server refused the request itself. Some servers do so with a status of 500, or even 200."""
    if status in (200, 500):
        return bool(_ABOUT_THE_FORM.search(detail)) and '"choices"' not in detail
    return status is not None and (300 <= status < 500 or status == 501) and status not in _NOT_ABOUT_THE_REQUEST


def is_about_the_prompt(detail: str) -> bool:
    """Return whether a refusal concerns only this prompt: it is too long, or a content filter stopped it."""
    return bool(_ABOUT_THE_PROMPT.search(detail))


def _without(*names: str, body: Body) -> Body:
    return {name: value for name, value in body.items() if name not in names}


def _limit_renamed(body: Body) -> Body:
    return {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}


def _in_alternating_turns(body: Body) -> Body:
    """Turn system messages into user messages, and merge consecutive messages of the same role."""
    messages = list[dict[str, str]]()
    for message in body.get("messages", ()):
        role = "user" if message["role"] == "system" else message["role"]
        earlier = [messages.pop()["content"]] if messages and messages[-1]["role"] == role else []
        messages.append({"role": role, "content": "\n\n".join([*earlier, message["content"]])})
    return {**body, "messages": messages} if messages else body


@dataclass(frozen=True)
class _Adaptation:
    """A change to a request that may get it past a server's refusal."""

    complaint: str
    """A pattern that matches the refusals which this change may fix."""
    apply: Callable[..., Body]
    note: str | None = None
    """The note to add to a result, if the change can affect replies."""
    is_for_every_request: bool = True


_ADAPTATIONS = (
    _Adaptation(
        r"system|\broles?\b|alternate", _in_alternating_turns, "system messages were sent as the user's", False
    ),
    _Adaptation(r"max_(?:completion_)?tokens", _limit_renamed),
    _Adaptation(r"\bseed\b|random_seed", partial(_without, "seed"), "no seed was sent"),
    _Adaptation(r"\btop_p\b", partial(_without, "top_p"), "no top_p was sent"),
    _Adaptation(r"temperature", partial(_without, "temperature"), "no temperature was sent"),
    _Adaptation(
        r"max_\w*tokens|in the completion|output tokens",
        partial(_without, "max_tokens", "max_completion_tokens"),
        "replies had the server's own limit of tokens",
        False,
    ),
    _Adaptation("", _in_alternating_turns, "system messages were sent as the user's", False),
)
"""The adaptations in the order in which they are tried. The last is for a server that gives no cause."""
SAME_MEANING = (
    # A server that does not name the new field may ignore it, and the reply would then have no limit.
    _Adaptation(r"max_completion_tokens", _limit_renamed),
    _Adaptation(r"stream_options|include_usage", partial(_without, "stream_options")),
    _Adaptation(r"\bseed\b|random_seed", partial(_without, "seed"), is_for_every_request=False),
)
"""The adaptations for users' requests. They leave the reply as it would be, since a seed is only ever a hint."""
ANY_ROLES = (*SAME_MEANING, _ADAPTATIONS[0])
"""The adaptations for a conversation that Seatrial has built, whose roles may be changed too."""


@dataclass
class Attempt:
    """One request, in the form in which it is sent next."""

    body: Body
    allowed: Sequence[_Adaptation] = _ADAPTATIONS
    applied: list[_Adaptation] = field(default_factory=list)

    def adapt_to(self, status: int | None, detail: str) -> bool:
        """Change the body in answer to a refusal. Return whether there is a new form to try."""
        for adaptation in self.allowed if is_refusal(status, detail) else ():
            changed = adaptation.apply(body=self.body)
            if changed != self.body and re.search(adaptation.complaint, detail, re.IGNORECASE):
                self.body = changed
                self.applied.append(adaptation)
                return True
        return False


class RequestForm:
    """Remembers the parameters that one server refuses, so that later requests are right the first time."""

    def __init__(self, allowed: Sequence[_Adaptation] = _ADAPTATIONS) -> None:
        self._allowed = allowed
        self._learned = set[_Adaptation]()
        self._changes = set[str]()

    @property
    def notes(self) -> list[str]:
        return [f"The server refused a request's form, so {change}." for change in sorted(self._changes)]

    def attempt(self, body: Body) -> Attempt:
        for adaptation in self._learned:
            body = adaptation.apply(body=body)
        return Attempt(body, self._allowed)

    def learn_from(self, answered: Attempt) -> None:
        self._changes |= {adaptation.note for adaptation in answered.applied if adaptation.note}
        if all(adaptation.is_for_every_request for adaptation in answered.applied):
            self._learned.update(answered.applied)
