"""Claims on the cores of one machine, and the rules that say which of them goes first. This module does no I/O."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Self

OVERDUE_SECONDS = 300
_OVERDUE_SHARE = 0.1


class Priority(IntEnum):
    """How soon work should run. The lowest value goes first."""

    URGENT = 0
    """Work that decides whether a model can ship, and that is never interrupted."""
    REQUIRED = 1
    """A measurement that a gate or a floor needs. It is long, so it gives way to urgent work."""
    BACKGROUND = 2


class Kind(StrEnum):
    """The kind of work, which decides what may run beside it."""

    LOADING = "loading"
    """Quantizing a model, or starting its predictor."""
    CHECK = "check"
    """A stress check, a batch of an evaluation, or the work of an outside stage."""
    FIDELITY = "fidelity"
    SCORE = "score"
    TIMING = "timing"
    """A measurement of speed, which any other work would spoil."""


@dataclass(frozen=True, order=True)
class Claim:
    """A request for the cores. Claims sort in the order in which they are served."""

    priority: Priority
    since: int
    """Its place in the queue, as milliseconds since the epoch."""
    id: str
    kind: Kind
    is_running: bool = False

    @property
    def key(self) -> str:
        """The key of the lease that stands for the claim. It holds every field, so listing the keys reads them all."""
        return f"{self.priority:d}_{self.since}_{self.id}_{self.kind}_{self.is_running:d}"

    @classmethod
    def from_key(cls, key: str) -> Self:
        priority, since, claim_id, kind, is_running = key.split("_")
        return cls(Priority(int(priority)), int(since), claim_id, Kind(kind), is_running == "1")

    def conflicts_with(self, other: "Claim") -> bool:
        """Return whether the two must not run at the same time."""
        kinds = {self.kind, other.kind}
        if Kind.TIMING in kinds:
            return True
        if Kind.LOADING in kinds:
            return Priority.BACKGROUND in (self.priority, other.priority)
        # Neither of these is timed, and each leaves cores idle while it imports and downloads.
        return kinds != {Kind.FIDELITY, Kind.SCORE} or self.priority != other.priority

    def may_start(self, others: Iterable["Claim"]) -> bool:
        """Return whether no conflicting claim is running or is ahead in the queue."""
        return not any(self.conflicts_with(other) and (other.is_running or other < self) for other in others)

    def is_outranked(self, others: Iterable["Claim"]) -> bool:
        """Return whether a conflicting claim has a higher priority."""
        return any(self.conflicts_with(other) and other.priority < self.priority for other in others)

    def is_disturbed(self, others: Iterable["Claim"]) -> bool:
        """Return whether this is a measurement of speed, and other work has started without waiting for it."""
        return self.kind is Kind.TIMING and any(other.is_running for other in others)


def is_overdue(outranked_seconds: float) -> bool:
    """Return whether work that has been outranked for so long counts as urgent at this moment.

    It does for 30 seconds after 5 minutes, for a minute after 10 minutes, and so on. So it cannot hold up urgent work
    for long, and yet a step of any length is done in the end.
    """
    periods = outranked_seconds / OVERDUE_SECONDS
    return periods >= 1 and periods / 2 ** math.floor(math.log2(periods)) < 1 + _OVERDUE_SHARE
