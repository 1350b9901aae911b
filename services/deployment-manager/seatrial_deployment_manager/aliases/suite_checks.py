"""Decides whether a candidate's evaluation results allow its promotion. Nothing here does I/O.

The verdict that an evaluation stored is never used. Gates, suites and baselines may all have changed since, so the
results are checked again, case by case.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from seatrial_common.contract.suites import EVALUATE, EvaluateResult, SuitePolicy, SuiteResult
from seatrial_common.errors import SubmissionError

_FORCE = "an admin can add --force"


class WorseModelError(SubmissionError):
    """The results show that the candidate is not good enough, so waiting for more of them would not help."""


@dataclass(frozen=True)
class ServedModel:
    """A model that answers for a submission: the submission itself, or one member of a blend."""

    submission_id: str
    evaluation: EvaluateResult
    share: float = 1
    """The fraction of the submission's traffic that it answers."""
    is_being_evaluated: bool = False


def check_suite_gate(
    name: str, policy: SuitePolicy, version: str | None, candidate: list[ServedModel], baseline: list[ServedModel]
) -> None:
    """Raise unless the candidate meets one suite's floor and is no worse than its baseline.

    `version` is the suite's current version, or None if no scorer has published one.
    """
    gated = [it for it in candidate if policy.is_required or name in {*it.evaluation.suites, *it.evaluation.errors}]
    for model in gated:
        result = _current_result(model, name, version)
        if result.score < (policy.floor or 0):
            message = f"{model.submission_id} passes {result.passed} of {result.cases} cases in {name}"
            raise WorseModelError(
                "gate_not_passed", f"{message}, which is under the floor of {policy.floor:g}.", "Promote another model."
            )
    for new, old in _replacements(gated, baseline):
        result = _current_result(new, name, version)
        _require_no_worse("gate_not_passed", name, new, result, old, _current_result(old, name, result.version))


def check_shared_suites(candidate: list[ServedModel], incumbent: list[ServedModel]) -> None:
    """Raise if any suite that both sides have run, gate or not, shows the candidate to be significantly worse."""
    for new, old in _replacements(candidate, incumbent):
        for (name, ours), theirs in product(new.evaluation.suites.items(), old.evaluation.suites.values()):
            _require_no_worse("worse_than_incumbent", name, new, ours, old, theirs)
        if new.is_being_evaluated and (old.evaluation.suites or old.is_being_evaluated):
            message = f"{new.submission_id} cannot be compared with {old.submission_id} until it is evaluated."
            raise SubmissionError("gate_not_passed", message, f"Wait for it, or {_FORCE}.")


def _replacements(new: list[ServedModel], old: list[ServedModel]) -> Iterator[tuple[ServedModel, ServedModel]]:
    """Pair each model whose share of the traffic would grow with each one whose share would shrink."""
    new_shares, old_shares = ({it.submission_id: it.share for it in side} for side in (new, old))
    growing = [it for it in new if it.share > old_shares.get(it.submission_id, 0)]
    shrinking = [it for it in old if it.share > new_shares.get(it.submission_id, 0)]
    return product(growing, shrinking)


def _current_result(model: ServedModel, name: str, version: str | None) -> SuiteResult:
    result = model.evaluation.suites.get(name)
    if result is None or version not in (None, result.version):
        message = f"{model.submission_id} has no result for the suite {name} as it is now."
        remedy = f"Wait for it, or run `seatrial rerun {model.submission_id} {EVALUATE}`."
        raise SubmissionError("gate_not_passed", message, remedy)
    return result


def _require_no_worse(
    code: str, name: str, new: ServedModel, ours: SuiteResult, old: ServedModel, theirs: SuiteResult
) -> None:
    if (pairing := ours.paired_with(theirs)) and pairing.first_is_worse:
        message = (
            f"{new.submission_id} is significantly worse than {old.submission_id} in the suite {name}: "
            f"it passes {ours.passed} of {ours.cases} cases, against {theirs.passed}."
        )
        remedy = f"See `seatrial compare {new.submission_id} {old.submission_id}`. To promote it anyway, {_FORCE}."
        raise WorseModelError(code, message, remedy)
