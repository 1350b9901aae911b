"""An alias: a name that an application calls, and that is moved from one submission to the next."""

import hashlib
import re
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from seatrial_common.contract.base import Event, NotBool, Record, now
from seatrial_common.contract.events import Reason
from seatrial_common.contract.names import ID_PATTERN, SubmissionId, is_blend
from seatrial_common.contract.submission import ShortText

MAX_ALIASES = 256
ALIAS_ACTIONS = ("promote", "rollback", "unalias")


def is_alias_name(name: str) -> bool:
    """No submission ever gets such an id, so either can stand in a route."""
    return bool(re.fullmatch(ID_PATTERN, name)) and not (re.fullmatch(r".*_v\d+", name) or is_blend(name))


def _checked_name(name: str) -> str:
    if not is_alias_name(name := name.strip()):
        raise ValueError("should be up to 64 lower-case letters, digits, - and _, and not look like a submission's id")
    return name


def _listed(steps: object) -> object:
    if isinstance(steps, str):
        return re.sub("[,%]", " ", steps).split()
    return [steps] if isinstance(steps, int | float) else steps


def _rising(steps: list[int]) -> list[int]:
    if any(a >= b for a, b in pairwise(steps)):
        raise ValueError("should be rising percentages, such as 5,25,50")
    return [step for step in steps if step < 100]  # The whole comes last in any case.


AliasName = Annotated[str, AfterValidator(_checked_name)]
Steps = Annotated[
    list[Annotated[int, Field(ge=1, le=100), NotBool]],
    Field(max_length=20),
    BeforeValidator(_listed),
    AfterValidator(_rising),
]


class Move(Record):
    why: str | None = Field(default=None, max_length=1000)
    revision: PositiveInt | None = None
    """Refuse the request unless the alias is still at this revision."""


class Promotion(Move):
    submission_id: SubmissionId
    canary: Steps = Field(default=[])
    """The percentages of traffic that it gets in turn, before it gets all."""
    shadow: bool = False
    """Only send it copies of the requests, and drop its replies."""
    step_seconds: Annotated[NonNegativeFloat, NotBool] = 60
    """The least that a step lasts."""
    step_requests: Annotated[PositiveInt, NotBool] = 200
    """The least that it must be asked in a step."""
    developer_uid: ShortText | Literal[""] | None = None
    """A developer who may move the alias from now on. Empty for none."""
    force: bool = False
    """Promote it even if a suite shows it to be worse than the incumbent or a baseline. For admins."""

    @model_validator(mode="after")
    def _one_kind_of_trial(self) -> Self:
        if self.shadow and self.canary:
            raise ValueError("shadow: cannot be combined with canary; promote it again when it has done well")
        return self


class AliasRequested(Event, Move):
    """Someone wants an alias rolled back, or removed with `unalias`."""

    SUBJECT = "submission.requested.{action}"

    alias: AliasName
    moved_by: ShortText | None = None


class PromotionRequested(AliasRequested, Promotion):
    """Someone wants an alias made or moved, with `promote`."""


class Canary(Record):
    """A candidate for an alias, which gets a share of its requests or copies of them."""

    submission_id: SubmissionId
    trial: int
    """The sequence of the request that began it."""
    steps: list[int]
    """Empty for a shadow."""
    step: int = 0
    step_began: datetime = Field(default_factory=now)
    step_seconds: float
    step_requests: int
    thumbs_before: dict[str, tuple[int, int]] = Field(default={})
    """Each side's thumbs up and down as it began."""
    forced: bool = False
    """It was promoted with `force`, so no suite compares it with another model."""

    @property
    def percent(self) -> int:
        return self.steps[self.step] if self.steps else 0

    def takes(self, user: str) -> bool:
        """A user whom it takes stays with it at every later step."""
        digest = hashlib.sha256(f"{self.trial} {user!a}".encode()).digest()
        return int.from_bytes(digest[:8]) % 100 < self.percent


class Alias(Event):
    """An alias as it now stands, and what moved it."""

    SUBJECT = "submission.alias.{name}"

    name: str
    submission_id: SubmissionId | None
    """Null once it is removed."""
    previous: SubmissionId | None = None
    """What a rollback returns to."""
    earlier: list[SubmissionId] = Field(default=[])
    """What further rollbacks return to, newest first. These may be retired."""
    canary: Canary | None = None
    developer_uid: str | None = None
    """Who may move it, beside the admins."""
    action: Literal["promoted", "canary_began", "canary_advanced", "rolled_back", "reassigned", "removed"]
    moved_by: str | None = None
    """Null if a canary's figures moved it, or if the request named nobody."""
    reason: Reason
    revision: int = 1
    cause_seq: int
    """The sequence of the last request for it."""
    time: datetime = Field(default_factory=now)

    @property
    def serving(self) -> list[str]:
        """The incumbent, and then any candidate."""
        return [each for each in (self.submission_id, self.canary and self.canary.submission_id) if each]
