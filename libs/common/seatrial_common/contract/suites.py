"""Evaluation suites: how an operator registers one, and the results of running it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from seatrial_common.contract.base import Record
from seatrial_common.contract.names import SubmissionId
from seatrial_common.contract.statistics import sign_test

EVALUATE = "evaluate"
"""The stage's name."""
MAX_SUITES = 16
MAX_SUITE_BYTES = 16 * 2**20

SuiteName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class SuitePolicy(Record):
    """A registered suite: its file, and the gates that a model must pass on it."""

    model_config = ConfigDict(extra="forbid")  # A misspelt floor would be no gate.

    file: str
    """The suite's file, as a path or an `s3://` object."""
    floor: float | None = Field(default=None, ge=0, le=1)
    """A gate: the minimum share of the cases that must pass."""
    no_worse_than: SubmissionId | None = None
    """A gate: a submission or alias that a model must not fall behind by more than noise."""
    required: bool | None = None
    """Whether every submission runs the suite, even without choosing it. By default, gates are required."""

    @model_validator(mode="before")
    @classmethod
    def _a_file_alone(cls, value: object) -> object:
        return {"file": value} if isinstance(value, str) else value

    @property
    def is_gate(self) -> bool:
        return self.floor is not None or self.no_worse_than is not None

    @property
    def is_required(self) -> bool:
        return self.is_gate if self.required is None else self.required


def suites_for(chosen: Sequence[str], registered: Mapping[str, SuitePolicy]) -> dict[str, SuitePolicy]:
    """Return the registered suites that a submission chose or that are required."""
    return {name: policy for name, policy in registered.items() if name in chosen or policy.is_required}


def has_gates(suites: Mapping[str, SuitePolicy]) -> bool:
    return any(policy.is_gate for policy in suites.values())


class CaseResult(Record):
    """The result of one case of a suite."""

    number: int
    """The case's position in the suite, from 0."""
    id: str
    prompt: str
    reply: str
    fault: str | None = None
    """Why the case failed. It is null if the case passed."""
    seconds: float = 0

    def without_text(self, why: str) -> Self:
        """Return a failure that says only why its prompt, its reply and its fault are not shown."""
        return self.model_copy(update={"prompt": f"({why})", "reply": f"({why})", "fault": "it failed"})


class Pairing(Record):
    """The numbers of the cases that only one of two models passed."""

    only_first: list[int]
    only_second: list[int]

    @property
    def first_is_worse(self) -> bool:
        """Whether the first model is significantly worse, by a one-sided sign test at 5%."""
        return sign_test(len(self.only_first), len(self.only_second)) <= 0.05

    @property
    def p_value(self) -> float:
        """The p-value of a two-sided sign test."""
        return min(1, 2 * sign_test(*sorted(map(len, (self.only_first, self.only_second)))))


class SuiteResult(Record):
    """A model's result on one suite."""

    version: str
    """A digest of the cases and of how they are run. Only results of the same version can be compared."""
    cases: int
    passed: int
    score: float
    interval: tuple[float, float]
    """Wilson's 95% confidence interval for the score."""
    marks: str
    """One character for each case, in order: `1` if it passed and `0` if it failed."""
    failures: list[CaseResult] = Field(default=[])
    """The first failing cases, with long texts truncated. The report has all of them in full."""
    gate: str | None = None
    """How the score compares with the suite's gates, if it has any."""
    refused: bool = False
    notes: list[str] = Field(default=[])

    @property
    def summary(self) -> str:
        return f"{self.passed} of {self.cases} ({self.interval[0]:.2f} to {self.interval[1]:.2f})"

    def paired_with(self, other: "SuiteResult") -> Pairing | None:
        """Compare two results case by case. Return None if they are of different versions of the suite."""
        if (self.version, self.cases) != (other.version, other.cases):
            return None
        pairs = list(enumerate(zip(self.marks, other.marks, strict=True)))
        return Pairing(
            only_first=[index for index, (ours, theirs) in pairs if ours > theirs],
            only_second=[index for index, (ours, theirs) in pairs if ours < theirs],
        )


class EvaluateResult(Record):
    """The result of `evaluate`. A run that fails a suite's gate has it too."""

    suites: dict[str, SuiteResult] = Field(default={})
    errors: dict[str, str] = Field(default={})
    """For each suite that is not a gate and could not be run, the cause."""
    report_uri: str | None = None
