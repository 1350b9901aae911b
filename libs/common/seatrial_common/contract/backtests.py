"""Backtests: what is asked for, what is reported, and the gate on promotion."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from seatrial_common.contract.aliases import AliasName
from seatrial_common.contract.base import NotBool, Record, now
from seatrial_common.contract.events import Reason
from seatrial_common.contract.filters import Moment, time_of
from seatrial_common.contract.names import SubmissionId

BACKTEST_ID_PATTERN = r"bt-[0-9a-f]{16}"
DEFAULT_MARGIN = 0.05

Margin = Annotated[float, Field(ge=0, lt=1), NotBool]
Verdict = Literal["no worse", "worse", "not enough data"]
ReplyKind = Literal["tool_calls", "json", "label", "text"]
CaseOutcome = Literal["better", "equal", "worse", "failed", "not_compared"]
"""How a candidate's reply compares with the recorded one."""


def _in_the_past(time: datetime) -> datetime:
    if time > now():
        raise ValueError("should be in the past")
    return time


class BacktestRequest(Record):
    """The body of `POST /backtests`."""

    alias: AliasName
    """The alias whose recorded requests are replayed."""
    candidates: Annotated[
        list[SubmissionId], Field(min_length=1, max_length=8), AfterValidator(lambda ids: list(dict.fromkeys(ids)))
    ]
    """The ids of the deployed models that answer them."""
    since: Annotated[Moment, AfterValidator(_in_the_past)] = Field(default_factory=lambda: time_of("7d"))
    """The start of the period, as a time or a span such as `7d`, which is the default."""
    samples: Annotated[int, Field(ge=1, le=5000), NotBool] = 500
    """The most requests to replay."""
    seed: Annotated[int, Field(ge=0, lt=2**31), NotBool] = 0
    margin: Margin | None = None
    """The share of requests that a candidate may lose, net, and be no worse. By default the gate's, or 0.05."""


class BacktestGate(Record):
    """Lets a model be promoted to an alias only after a backtest on that alias has shown it to be no worse."""

    margin: Margin = DEFAULT_MARGIN
    max_age_days: Annotated[float, Field(gt=0, le=3650), NotBool] = 7
    """For how long a backtest counts."""


class Estimate(Record):
    value: float
    interval: tuple[float, float]
    """At 95%. It allows for the likeness of one user's requests."""


class Running(Record):
    """A model's latency in seconds, and what a month of the alias's traffic would cost on it."""

    latency_p50: float | None = None
    latency_p90: float | None = None
    cost_per_month: float | None = None
    """Null if the model has no price."""
    cost_basis: Literal["tokens", "latency", "profile"] | None = None
    """The provider's prices for the `tokens`, or else `price_per_hour` for the time that the requests take: their
    `latency`, or that divided by the gain from batching in the model's `profile`."""
    replica_per_month: float | None = None
    """What a replica costs if it is kept up all month for this alone."""


class CandidateResult(Running):
    submission_id: str
    verdict: Verdict = "not enough data"
    requests: int = 0
    users: int = 0
    """A request without an end user counts as a user of its own."""
    agreement: Estimate | None = None
    """The share of the compared requests to which it gave the right answer, or one judged at least as good."""
    difference: Estimate | None = None
    """The share of requests that it did better on than the recorded reply, less the share that it did worse on."""
    outcomes: dict[CaseOutcome, int] = Field(default={})
    compared: dict[ReplyKind, int] = Field(default={})
    """The compared requests, by the kind of their right answer."""
    corrected: int = 0
    """The requests whose right answer was a correction."""
    judged: int = 0
    """The requests that went to the judge or the reward model."""
    cheaper: bool | None = None
    """Whether it costs less than the incumbent. Null unless both have a price."""
    notes: list[str] = Field(default=[])


class Backtest(Record):
    """A backtest, with its report once it is done. It holds no user's text."""

    id: str
    alias: str
    incumbent: str
    """The submission that the alias pointed to when the backtest was asked for."""
    candidates: list[str]
    since: datetime
    until: datetime
    """When the backtest was asked for."""
    samples: int
    seed: int
    margin: float
    by: str | None = None
    """The name of the key that asked for it."""
    status: Literal["queued", "running", "done", "failed"] = "queued"
    progress: str | None = None
    reason: Reason | None = None
    """Why it failed."""
    sampled: int = 0
    requests_per_month: int = 0
    judge: Literal["rubric", "reward"] | None = None
    """What compared free text."""
    reward_of: str | None = None
    """The submission whose reward model did."""
    recorded: Running = Running()
    """The recorded replies' latency, and their cost at the incumbent's price."""
    results: list[CandidateResult] = Field(default=[])
    notes: list[str] = Field(default=[])

    @property
    def has_ended(self) -> bool:
        return self.status in ("done", "failed")


class ComparedReply(Record):
    """A candidate's reply, beside the request and the recorded reply. Text that is erased or has expired is null."""

    request_id: str
    candidate: str
    outcome: CaseOutcome
    request: dict[str, JsonValue] | None = None
    recorded: dict[str, JsonValue] | None = None
    correction: dict[str, JsonValue] | None = None
    reply: dict[str, JsonValue] | None = None
    failure: str | None = None
    """Why the candidate gave no reply."""


class ComparedReplies(Record):
    """A page of the replies that differ from the recorded ones, the worst first."""

    total: int
    replies: list[ComparedReply]


def verdict_of(difference: Estimate | None, margin: float) -> Verdict:
    """Return the verdict, which is decided only if the whole interval lies on one side of the margin."""
    if difference is None:
        return "not enough data"
    low, high = difference.interval
    return "no worse" if low >= -margin else "worse" if high < -margin else "not enough data"
