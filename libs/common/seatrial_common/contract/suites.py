"""Evaluation suites: how an operator registers one, and what comes of running it."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from seatrial_common.contract.base import Record
from seatrial_common.contract.names import SubmissionId
from seatrial_common.contract.statistics import sign_test

EVALUATE = "evaluate"
"""The stage's name."""
MAX_SUITES = 16

SuiteName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]


class SuitePolicy(Record):
    model_config = ConfigDict(extra="forbid")  # A misspelt floor would be no gate.

    file: str
    """A path, or an `s3://` object."""
    floor: float | None = Field(default=None, ge=0, le=1)
    """A gate: the least share of its cases that must pass."""
    no_worse_than: SubmissionId | None = None
    """A gate: a submission, or an alias, that it must not fall behind by more than noise."""
    required: bool | None = None
    """Every submission runs it, chosen or not. By default, the gates are required."""

    @model_validator(mode="before")
    @classmethod
    def _a_file_alone(cls, given: object) -> object:
        return {"file": given} if isinstance(given, str) else given

    @property
    def is_gate(self) -> bool:
        return self.floor is not None or self.no_worse_than is not None

    @property
    def is_required(self) -> bool:
        return self.is_gate if self.required is None else self.required


def suites_for(chosen: Sequence[str], registered: Mapping[str, SuitePolicy]) -> dict[str, SuitePolicy]:
    return {name: policy for name, policy in registered.items() if name in chosen or policy.is_required}


class CaseResult(Record):
    number: int
    """Its place in the suite, from 0."""
    id: str
    prompt: str
    reply: str
    fault: str | None = None
    """Why it failed."""
    seconds: float = 0


class Pairing(Record):
    """The cases on which two models differ."""

    only_first: list[int]
    only_second: list[int]

    @property
    def first_is_worse(self) -> bool:
        """One-sided, at 5%."""
        return sign_test(len(self.only_first), len(self.only_second)) <= 0.05

    @property
    def p_value(self) -> float:
        """Two-sided."""
        return min(1, 2 * sign_test(*sorted(map(len, (self.only_first, self.only_second)))))


class SuiteResult(Record):
    version: str
    """A digest of its cases and of how they are asked. Results pair only under the same."""
    cases: int
    passed: int
    score: float
    interval: tuple[float, float]
    """Wilson's, at 95%."""
    marks: str
    """For each case in turn, `1` if it passed and `0` if not."""
    failures: list[CaseResult] = Field(default=[])
    """The first of them, with long texts cut. The report has them all, whole."""
    gate: str | None = None
    """How it stood against its gates, if it has any."""
    refused: bool = False
    notes: list[str] = Field(default=[])

    @property
    def figures(self) -> str:
        return f"{self.passed} of {self.cases} ({self.interval[0]:.2f} to {self.interval[1]:.2f})"

    def paired_with(self, other: "SuiteResult") -> Pairing | None:
        if (self.version, self.cases) != (other.version, other.cases):
            return None
        pairs = list(enumerate(zip(self.marks, other.marks, strict=True)))
        return Pairing(
            only_first=[at for at, (ours, theirs) in pairs if ours > theirs],
            only_second=[at for at, (ours, theirs) in pairs if ours < theirs],
        )


class EvaluateResult(Record):
    """The result of `evaluate`. A run that a suite refuses has it too."""

    suites: dict[str, SuiteResult] = Field(default={})
    errors: dict[str, str] = Field(default={})
    """Why a suite that is no gate could not be run."""
    report_uri: str | None = None
