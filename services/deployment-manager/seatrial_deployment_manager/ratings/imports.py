"""Tells when the battles so far are no fair sample, because an import is half stored. Nothing here does I/O.

The retirement rule holds wherever a stream of battles in random order is cut. An export is often sorted, so its first
half may have all of a good model's losses and none of its wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from seatrial_common.contract.feedback import Battle

_WINDOW = 64
_FEWEST_CHANGES = 8
"""Of the winner or of the loser, within the window. Chance gives fewer only if one model wins nine times in ten."""
LONGEST_HOLD = 3600
"""Seconds. So an import that is never closed, or a model that loses every battle, puts off no decision for good."""


@dataclass
class Arrivals:
    """How the last battles came."""

    count: int = 0
    sorted_at: int = 0
    """The count after the last batch that had a sorted stretch."""
    recent: list[tuple[str, str]] = field(default_factory=list)
    more_to_come: bool = False

    def take(self, battles: Sequence[Battle]) -> None:
        pairs = [*self.recent, *((each.winner, each.loser) for each in battles)]
        ends = range(len(pairs), max(len(self.recent), _WINDOW - 1), -_WINDOW)
        self.count += len(battles)
        if any(_look_sorted(pairs[end - _WINDOW : end]) for end in ends):
            self.sorted_at = self.count
        self.recent = pairs[-_WINDOW:]
        self.more_to_come = next((it.more for it in reversed(battles) if it.more is not None), self.more_to_come)


def _look_sorted(pairs: Sequence[tuple[str, str]]) -> bool:
    return any(sum(a != b for a, b in pairwise(side)) < _FEWEST_CHANGES for side in zip(*pairs, strict=True))


class ImportWatch:
    def __init__(self, pause: float) -> None:
        """A sorted stretch begins an unmarked import, and `pause` seconds without any battle end it."""
        self._pause = pause
        self._count: int | None = None
        self._sorted_until = 0.0
        self._held_since: float | None = None

    def holds(self, arrivals: Arrivals, now: float) -> bool:
        """Whether decisions must wait. It is asked at each look, with any monotonic clock."""
        seen = max(0, arrivals.count - 1) if self._count is None else self._count
        if arrivals.sorted_at > seen or (arrivals.count > seen and now < self._sorted_until):
            self._sorted_until = now + self._pause
        self._count = arrivals.count
        if not (arrivals.more_to_come or now < self._sorted_until):
            self._held_since = None
            return False
        self._held_since = now if self._held_since is None else self._held_since
        if now - self._held_since < LONGEST_HOLD:
            return True
        self._held_since = None
        self._sorted_until = 0
        arrivals.more_to_come = False
        return False
