"""Grades a candidate's reply to one request against the recorded reply and any correction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seatrial_common.contract.backtests import CaseOutcome, ReplyKind
from seatrial_common.contract.base import Record
from seatrial_evals.backtests.judges import Judge, PairwiseJudge, Preference
from seatrial_evals.backtests.structure import Reply, match


@dataclass(frozen=True)
class Case:
    """A recorded request, with its reply."""

    request: Mapping[str, Any]
    recorded: Reply
    correction: Reply | None = None

    @property
    def right(self) -> Reply:
        return self.correction or self.recorded


class Grade(Record):
    """How a candidate did on one request. It holds no text."""

    outcome: CaseOutcome
    kind: ReplyKind
    agrees: bool = False
    """The reply is the right answer, or was judged to be at least as good."""
    corrected: bool = False
    judged: bool = False
    contradicted: bool = False


async def grade(case: Case, reply: Reply | None, judge: Judge | None) -> Grade:
    """Grade a reply, which is None if the candidate gave none."""
    is_corrected = case.correction is not None and match(case.recorded, case.correction) != "same"
    facts = {"kind": case.right.kind, "corrected": is_corrected}
    if reply is None or reply.is_empty:
        return Grade(outcome="failed", **facts)
    found, judged = await _compare(case, reply, case.right, judge)
    is_contradicted = found == "contradicted"
    agrees = found in ("better", "equal", "contradicted")
    if is_corrected and found in ("better", "equal"):
        found = "better"
    elif is_corrected and match(reply, case.recorded) == "same":
        found = "equal"
    elif is_corrected and found == "worse":  # Both are wrong. Only a judge can tell that one is more so.
        found = (await _compare(case, reply, case.recorded, judge))[0] if case.right.kind == "text" else "equal"
    outcome = "equal" if found == "contradicted" else found
    return Grade(outcome=outcome, agrees=agrees, judged=judged, contradicted=is_contradicted, **facts)


async def _compare(case: Case, reply: Reply, other: Reply, judge: Judge | None) -> tuple[Preference, bool]:
    """Return how a reply compares with another, and whether a judge was asked."""
    found = match(reply, other)
    # A reward model tells what people like, and not whether two labels or two arguments mean the same.
    if judge and (found == "unknown" or (found == "reworded" and isinstance(judge, PairwiseJudge))):
        return await judge.prefers(case.request, reply, other), True
    return ("equal" if found == "same" else "not_compared" if found == "unknown" else "worse"), False
