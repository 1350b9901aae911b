"""Searches among candidates by successive halving, and confirms the winner on cases that the search did not see."""

import math
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from seatrial_common.contract.statistics import sign_test

C = TypeVar("C")

FEWEST_CASES = 10
"""Half of the cases are held out, and fewer than five can never show a gain."""
_SHARES_OF_SEARCH_CASES = (4, 2, 1)
"""The rounds see a quarter, a half and all of the search's cases, and the better half of the candidates goes on."""
_SIGNIFICANCE = 0.05

Trial = Callable[[C, Sequence[int]], Awaitable[list[bool]]]
"""Runs a candidate on the cases with these numbers, and returns whether each passed."""


@dataclass
class Standing(Generic[C]):
    candidate: C
    passed: int = 0
    cases: int = 0


@dataclass(frozen=True)
class Search(Generic[C]):
    standings: list[Standing[C]]
    """Each challenger's result on the search's cases, best first. The winner's is too high, since it was picked."""
    winner_marks: list[bool]
    baseline_marks: list[bool]
    """Whether the winner and the baseline passed each held-out case."""

    @property
    def winner(self) -> C:
        return self.standings[0].candidate

    @property
    def p_value(self) -> float:
        """The p-value of McNemar's exact test, one-sided, that the winner is better than the baseline."""
        pairs = list(zip(self.winner_marks, self.baseline_marks, strict=True))
        return sign_test(pairs.count((False, True)), pairs.count((True, False)))

    @property
    def is_a_gain(self) -> bool:
        return self.p_value <= _SIGNIFICANCE

    @property
    def requests(self) -> int:
        return sum(each.cases for each in self.standings) + len(self.winner_marks) + len(self.baseline_marks)


async def search(baseline: C, challengers: Sequence[C], cases: int, trial: Trial[C], seed: int) -> Search[C]:
    """Find the best challenger on one half of the cases, and compare it with the baseline on the other half.

    Only that one comparison is tested, so the number of challengers does not raise the chance of a false gain.
    """
    shuffled = random.Random(seed).sample(range(cases), cases)
    seen, held_out = shuffled[: cases // 2], shuffled[cases // 2 :]
    standings = [Standing(each) for each in challengers]
    remaining = len(standings)
    for share in _SHARES_OF_SEARCH_CASES:
        if remaining == 1:
            break
        for standing in standings[:remaining]:
            marks = await trial(standing.candidate, seen[standing.cases : len(seen) // share])
            standing.passed += sum(marks)
            standing.cases += len(marks)
        standings.sort(key=lambda each: (-each.cases, -each.passed))
        remaining = math.ceil(remaining / 2)
    return Search(standings, await trial(standings[0].candidate, held_out), await trial(baseline, held_out))
