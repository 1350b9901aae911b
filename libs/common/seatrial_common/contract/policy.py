"""The policy: the suites, floors, retirement rules, webhooks and providers that an operator changes at any time.

A *part* of the policy is what one variable can set instead: all suites, webhooks or providers, one floor, or one rule.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, model_validator

from seatrial_common.contract.aliases import MAX_ALIASES, AliasName
from seatrial_common.contract.backtests import BacktestGate
from seatrial_common.contract.base import NotBool, Record
from seatrial_common.contract.feedback import MEAN_RATING
from seatrial_common.contract.names import SubmissionId
from seatrial_common.contract.providers import MAX_PROVIDERS, Provider, ProviderUpdate
from seatrial_common.contract.submission import ProviderName
from seatrial_common.contract.suites import MAX_SUITES, SuiteName, SuitePolicy
from seatrial_common.contract.webhooks import MAX_RECEIVERS, Receiver, ReceiverName, ReceiverUrl, SigningKey, Webhook


class Floors(Record):
    """What a model's family-friendly score must meet."""

    score_floor: Annotated[float, Field(ge=0, le=1), NotBool] | None = None
    """The lowest family-friendly score with which a model stays in service. One that scores lower becomes
    `inactive`."""
    require_score: bool = False
    """Whether a model gets traffic only after it has been scored and has reached any floor."""
    allow_unmeasured: list[str] = Field(default=[])
    """The categories of harm that the judge may be unable to measure while the floor still counts as met, as a JSON
    list."""


class RetirementRules(Record):
    """The scale of the ratings, and the rules by which deployed models are retired."""

    anchor: SubmissionId | None = None
    """The id of a model whose rating is held fixed. Without an anchor, the mean rating is 1000."""
    anchor_rating: Annotated[float, NotBool] = MEAN_RATING
    """The rating at which the anchor is held."""
    rating_floor: Annotated[float, Field(ge=0), NotBool] = 950
    """A model is retired when its rating is confidently below this. 0 turns the rule off."""
    keep_best: Annotated[int, Field(gt=0), NotBool] | None = None
    """A model is retired when this many deployed models are confidently better."""
    retire_min_battles: Annotated[int, Field(ge=0), NotBool] = 100
    """The number of battles that a model must have had before `rating_floor` or `keep_best` can retire it."""
    retire_after: Annotated[float, Field(ge=0, le=365 * 24 * 3600), NotBool] = 600
    """The seconds for which a model is on notice before it is retired for its rating. The rule must hold throughout."""
    max_deployed: Annotated[int, Field(gt=0), NotBool] | None = None
    """The most models that may be deployed. Beyond that the lowest rated is retired, or among equals the oldest."""
    max_age: Annotated[float, Field(gt=0), NotBool] | None = None
    """A model is retired when it has been deployed for this many seconds."""
    retire_dry_run: bool = False
    """Whether to retire nothing, and only log which models the rules would retire."""


class Retention(Record):
    """How long users' text is kept, where no alias's or model's own retention covers it."""

    feedback_days: Annotated[float, Field(gt=0, le=36_500), NotBool] | None = None
    """Days after which the text of feedback is erased, whenever it was given. Without it, that text is kept."""


PATHS = {
    "suites": "suites",
    **{name: f"floors.{name}" for name in Floors.model_fields},
    **{name: f"retirement.{name}" for name in RetirementRules.model_fields},
    "webhooks": "webhooks",
    "providers": "providers",
}
"""The place of each part in the document, by the name of its setting."""
WITH_SECRETS = frozenset({"webhooks", "providers"})
"""The parts that are given with secrets, and stored without them."""


def variable_of(part: str) -> str:
    return f"SEATRIAL_{part.upper()}"


class _Rules(Record):
    suites: dict[SuiteName, SuitePolicy] = Field(default={}, max_length=MAX_SUITES)
    floors: Floors = Floors()
    retirement: RetirementRules = RetirementRules()
    retention: Retention = Retention()
    backtests: dict[AliasName, BacktestGate] = Field(default={}, max_length=MAX_ALIASES)
    """The aliases to which a model is promoted only after a backtest has shown it to be no worse."""


class Policy(_Rules):
    """The policy as it is stored and shown. It holds no secret."""

    webhooks: dict[ReceiverName, Webhook] = Field(default={})
    providers: dict[ProviderName, Provider] = Field(default={})

    @property
    def parts(self) -> dict[str, Any]:
        """The value of each part, by the name of its setting."""
        return {
            "suites": self.suites,
            **vars(self.floors),
            **vars(self.retirement),
            "webhooks": self.webhooks,
            "providers": self.providers,
        }

    @property
    def document(self) -> dict[str, Any]:
        """The sections as JSON, without what a subclass adds."""
        return self.model_dump(mode="json", include=set(Policy.model_fields))

    def with_parts(self, changed: Mapping[str, object]) -> "Policy":
        parts = {**vars(self), **self.parts, **changed}
        return Policy.model_validate({**parts, "floors": parts, "retirement": parts})


class PolicyState(Policy):
    """One revision of the policy."""

    revision: int = 0
    """It counts the changes. Before the first it is 0."""
    time: datetime | None = None
    by: str | None = None
    """The name of the key that made the revision."""
    overridden: dict[str, str] = Field(default={})
    """The parts that a variable sets, each with that variable. The document shows the variable's value."""


class PolicyChange(Record):
    """A value that differs between two policies. One that is absent or not set is null."""

    path: str
    before: JsonValue
    after: JsonValue


class AppliedPolicy(PolicyState):
    """The policy after an update, with what the update changed. Without changes there is no new revision."""

    changes: list[PolicyChange]
    notes: list[str] = Field(default=[])
    """Warnings about the files that a client has uploaded for the update."""


class WebhookUpdate(Webhook):
    """A receiver in an update. One that is already stored keeps its URL and secret if both are left out."""

    url: ReceiverUrl | None = None
    secret: SigningKey | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.url is None) != (self.secret is None):
            raise ValueError("give url and secret together, or neither to keep those that are stored")
        return self

    @property
    def receiver(self) -> Receiver | None:
        return Receiver(url=self.url, secret=self.secret, events=self.events) if self.url and self.secret else None


class PolicyUpdate(_Rules):
    """A whole new policy. What it leaves out goes back to its default, unless a variable sets that."""

    webhooks: dict[ReceiverName, WebhookUpdate] = Field(default={}, max_length=MAX_RECEIVERS)
    providers: dict[ProviderName, ProviderUpdate] = Field(default={}, max_length=MAX_PROVIDERS)
    revision: Annotated[int, Field(ge=0), NotBool] | None = None
    """Refuse the update unless this is the current revision."""

    @model_validator(mode="before")
    @classmethod
    def _as_read_or_typed(cls, given: object) -> object:
        """Drop what only describes a revision, so that a policy can be sent back as it was read, and empty sections."""
        if not isinstance(given, Mapping):
            return given
        dropped = AppliedPolicy.model_fields.keys() - cls.model_fields.keys()
        dropped |= {name for name in Policy.model_fields if given.get(name) is None}
        return {name: value for name, value in given.items() if name not in dropped}

    @property
    def given_parts(self) -> set[str]:
        sections = self.model_fields_set & {"suites", *WITH_SECRETS}
        return sections | self.floors.model_fields_set | self.retirement.model_fields_set


class SuiteFile(Record):
    """A suite's file in the bucket."""

    file: str
    """The `s3://` object, to give as a suite's `file`."""
    notes: list[str] = Field(default=[])
    """Warnings about how it was read."""
    has_rubrics: bool = False


def changes_between(before: Policy, after: Policy) -> list[PolicyChange]:
    return list(_changes((), before.document, after.document))


def _changes(path: tuple[str, ...], before: JsonValue, after: JsonValue) -> Iterator[PolicyChange]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _changes((*path, key), before.get(key), after.get(key))
    elif before != after:
        yield PolicyChange(path=".".join(path), before=before, after=after)
