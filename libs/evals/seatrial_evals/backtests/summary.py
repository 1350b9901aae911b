"""Sums up a candidate's grades in its figures and its verdict. Nothing here does I/O."""

from collections import Counter
from collections.abc import Hashable, Sequence

from seatrial_common.contract.backtests import CandidateResult, CaseOutcome, Estimate, verdict_of
from seatrial_evals.backtests.grading import Grade
from seatrial_evals.backtests.intervals import effective_users, mean_over_users

_SCORES: dict[CaseOutcome, int] = {"better": 1, "equal": 0, "worse": -1, "failed": -1}
_MAX_CONTRADICTED = 0.5
"""A judge's contradictions count as ties up to this share of its verdicts. Past it, it is not telling replies apart."""


def summarize(submission_id: str, grades: Sequence[tuple[Hashable, Grade]], margin: float) -> CandidateResult:
    """Return a candidate's result from its grades, each given with the request's user."""
    if not grades:
        return CandidateResult(submission_id=submission_id)
    notes = []
    judged = sum(each.judged for _, each in grades)
    if (contradicted := sum(each.contradicted for _, each in grades)) > _MAX_CONTRADICTED * judged:
        notes.append(f"The judge's verdict changed with the order in {contradicted} of {judged} pairs.")
        dropped = {"outcome": "not_compared", "agrees": False}
        grades = [(user, each.model_copy(update=dropped) if each.contradicted else each) for user, each in grades]
    compared = [(user, each) for user, each in grades if each.outcome != "not_compared"]
    difference = _difference(grades) if compared else None
    sizes = Counter(user for user, _ in grades)
    if uncompared := len(grades) - len(compared):
        notes.append(
            f"{uncompared} of its {len(grades)} replies were not compared. "
            "It is no worse only if it would be with all of those counted against it."
        )
    verdict = verdict_of(difference, margin)
    if verdict == "not enough data" and compared:
        notes.append(
            f"The sample tells as much as one request from each of {effective_users(list(sizes.values())):.0f} "
            "users. More users, a larger sample or a wider margin may settle it."
        )
    return CandidateResult(
        submission_id=submission_id,
        verdict=verdict,
        requests=len(grades),
        users=len(sizes),
        agreement=mean_over_users(((user, each.agrees) for user, each in compared), 0, 1) if compared else None,
        difference=difference,
        outcomes=Counter(each.outcome for _, each in grades),
        compared=Counter(each.kind for _, each in compared),
        corrected=sum(each.corrected for _, each in grades),
        judged=judged,
        notes=notes,
    )


def _difference(grades: Sequence[tuple[Hashable, Grade]]) -> Estimate:
    """Estimate wins less losses. What was not compared is a tie, and for the interval's lower end a loss."""
    as_ties, as_losses = (
        mean_over_users(((user, _SCORES.get(each.outcome, unknown)) for user, each in grades), -1, 1)
        for unknown in (0, -1)
    )
    return Estimate(value=as_ties.value, interval=(as_losses.interval[0], as_ties.interval[1]))
