"""Aliases: stable names that applications call, and that are moved from one submission to the next."""

import hashlib
import re
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from seatrial_common.contract.base import Event, NotBool, Record, now
from seatrial_common.contract.events import Reason
from seatrial_common.contract.names import ID_PATTERN, SubmissionId, is_blend
from seatrial_common.contract.recording import Recording
from seatrial_common.contract.submission import ShortText

MAX_ALIASES = 256
MAX_FALLBACKS = 8
MAX_READERS = 100
PREVIOUS = "previous"
"""Stands in a list of fallbacks for the submission that a rollback would return to."""
ALIAS_ACTIONS = ("promote", "rollback", "unalias")


def is_alias_name(name: str) -> bool:
    """Return whether the name can be an alias. No submission gets such an id, so a route accepts either."""
    return bool(re.fullmatch(ID_PATTERN, name)) and not (re.fullmatch(r".*_v\d+", name) or is_blend(name))


def _checked_name(name: str) -> str:
    if not is_alias_name(name := name.strip()):
        raise ValueError("should be up to 64 lower-case letters, digits, - and _, and not look like a submission's id")
    return name


def _as_list(steps: object) -> object:
    if isinstance(steps, str):
        return re.sub("[,%]", " ", steps).split()
    return [steps] if isinstance(steps, int | float) else steps


def _check_rising(steps: list[int]) -> list[int]:
    if any(a >= b for a, b in pairwise(steps)):
        raise ValueError("should be rising percentages, such as 5,25,50")
    return [step for step in steps if step < 100]  # Every canary ends at 100% anyway.


AliasName = Annotated[str, AfterValidator(_checked_name)]
Steps = Annotated[
    list[Annotated[int, Field(ge=1, le=100), NotBool]],
    Field(max_length=20),
    BeforeValidator(_as_list),
    AfterValidator(_check_rising),
]
Fallbacks = Annotated[
    list[SubmissionId], Field(max_length=MAX_FALLBACKS), AfterValidator(lambda ids: list(dict.fromkeys(ids)))
]
Readers = Annotated[list[ShortText], Field(max_length=MAX_READERS), AfterValidator(lambda names: sorted(set(names)))]


class Move(Record):
    """The fields that every request to change an alias has."""

    why: str | None = Field(default=None, max_length=1000)
    """A note on why the alias is being changed."""
    revision: Annotated[NonNegativeInt, NotBool] | None = None
    """Refuse the request if the alias has been changed since this revision. 0 means that it must not exist.

    A canary's steps do not count as changes. A rollback is refused only if someone else has moved the alias.
    """


class Promotion(Move):
    """A request to point an alias at a submission, at once or after a canary, or to shadow its traffic."""

    submission_id: SubmissionId | None = None
    """Leave it out to change only the alias's settings, such as its fallbacks. A canary then goes on."""
    canary: Steps = Field(default=[])
    """The percentages of traffic that the submission gets, one step after another, before it gets all of it."""
    shadow: bool = False
    """Only send the submission copies of the alias's requests, and discard its replies."""
    step_seconds: Annotated[NonNegativeFloat, NotBool] = 60
    """The minimum duration of each canary step, in seconds."""
    step_requests: Annotated[PositiveInt, NotBool] = 200
    """The minimum number of requests that the submission must get in each canary step."""
    developer_uid: ShortText | Literal[""] | None = None
    """The developer who may move the alias from now on. An empty string means no developer."""
    fallbacks: Fallbacks | None = None
    """The submissions that answer, in this order, when the alias's own does not. One of them may be `previous`.

    An empty list turns falling back off. If it is left out, the alias keeps its list, which at first is `previous`.
    """
    record: Recording | None = None
    """Whether the prompts and replies of the alias's requests are kept, and for how long. Admins only."""
    readers: Readers | None = None
    """The developers who may read, backtest and export the alias's traffic from now on. Admins only."""
    force: bool = False
    """Promote even if a suite shows the submission to be worse than the current one or a baseline. Admins only."""

    @property
    def has_settings(self) -> bool:
        """Whether it gives any of the alias's settings, which can be changed without moving the alias."""
        return any(it is not None for it in (self.fallbacks, self.developer_uid, self.record, self.readers))

    @model_validator(mode="after")
    def _one_kind_of_trial(self) -> Self:
        if self.shadow and self.canary:
            raise ValueError("shadow: cannot be combined with canary; promote it again when it has done well")
        return self

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if self.submission_id is None and (self.canary or self.shadow or not self.has_settings):
            raise ValueError("submission_id: required")
        return self


class AliasRequested(Event, Move):
    """A request to roll an alias back with `rollback`, or to remove it with `unalias`."""

    SUBJECT = "submission.requested.{action}"

    alias: AliasName
    moved_by: ShortText | None = None


class PromotionRequested(AliasRequested, Promotion):
    """A request to create or move an alias with `promote`."""


class Canary(Record):
    """A candidate for an alias, which gets a share of its requests or copies of them."""

    submission_id: SubmissionId
    trial: int
    """The stream sequence of the request that started the canary."""
    steps: list[int]
    """The percentage of traffic at each step. The list is empty for a shadow."""
    step: int = 0
    step_began: datetime = Field(default_factory=now)
    step_seconds: float
    step_requests: int
    thumbs_before: dict[str, tuple[int, int]] = Field(default={})
    """The thumbs up and down that each side had when the canary started."""
    forced: bool = False
    """The candidate was promoted with `force`, so no suite compares it with another model."""

    @property
    def percent(self) -> int:
        return self.steps[self.step] if self.steps else 0

    def takes(self, user: str) -> bool:
        """Return whether this user's requests go to the candidate. Once they do, they do at every later step."""
        digest = hashlib.sha256(f"{self.trial} {user!a}".encode()).digest()
        return int.from_bytes(digest[:8]) % 100 < self.percent


class Alias(Event):
    """The current state of an alias, and the change that led to it."""

    SUBJECT = "submission.alias.{name}"

    name: str
    submission_id: SubmissionId | None
    """The submission that the alias points at. It is null once the alias is removed."""
    previous: SubmissionId | None = None
    """The submission that a rollback returns to."""
    earlier: list[SubmissionId] = Field(default=[])
    """The submissions that further rollbacks return to, newest first. These may be retired."""
    canary: Canary | None = None
    developer_uid: str | None = None
    """The developer who may move the alias, besides the admins."""
    fallbacks: list[SubmissionId] = Field(default=[PREVIOUS])
    """The submissions that answer when its own does not, as they were listed. Empty if falling back is off."""
    barred: dict[SubmissionId, str] = Field(default={})
    """The fallbacks that get no traffic because they are not deployed or fail today's gates, each with the reason."""
    record: Recording = Recording(content=False)
    """Whether the prompts and replies of its requests are kept in the request log."""
    readers: list[str] = Field(default=[])
    """The developers who may read, backtest and export its traffic, besides the admins."""
    degraded: bool = False
    """The submission that it points at is unhealthy or not deployed, so that only a fallback can answer."""
    action: Literal[
        "promoted",
        "canary_began",
        "canary_advanced",
        "rolled_back",
        "reassigned",
        "fallbacks_set",
        "recording_set",
        "removed",
        "degraded",
        "recovered",
        "fallbacks_checked",
    ]
    """What has happened. The last three are not moves, and leave the revision as it is."""
    moved_by: str | None = None
    """Who made the change. It is null if Seatrial made it by itself, or if the request named nobody."""
    reason: Reason
    revision: int = 1
    cause_seq: int
    """The stream sequence of the last request for this alias."""
    time: datetime = Field(default_factory=now)

    @property
    def serving(self) -> list[str]:
        """The id of the submission that the alias points at, followed by that of any candidate."""
        return [each for each in (self.submission_id, self.canary and self.canary.submission_id) if each]

    @property
    def fallback_ids(self) -> list[str]:
        """The ids of its fallbacks in order, with `previous` resolved, and without the submission that it points at."""
        ids = (self.previous if each == PREVIOUS else each for each in self.fallbacks)
        return [each for each in dict.fromkeys(ids) if each and each != self.submission_id]

    @property
    def usable_fallbacks(self) -> list[str]:
        return [each for each in self.fallback_ids if each not in self.barred]
