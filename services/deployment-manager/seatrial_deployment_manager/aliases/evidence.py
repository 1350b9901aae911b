"""Whether a canary is worse than the incumbent, by a test that may be looked at any number of times. No I/O.

If both sides are alike, each bad event falls to the candidate as often as a request does. The likelihood ratio of a
higher rate against that, averaged over some rates, is then a fair bet, and by Ville's inequality it ever reaches
1 / risk in at most that share of canaries. Each step has its own shares, and the steps' ratios multiply.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from seatrial_common.contract.aliases import Canary
from seatrial_common.contract.canaries import SideFigures
from seatrial_common.records.canaries import LATENCY_EDGES, Traffic

_RISKS = {"errors": 0.005, "latency": 0.001, "thumbs": 0.004}
"""Of rolling back an equal model. Together they are 1%."""
_RATIOS = {"errors": (2, 5, 25), "latency": (1.5, 3, 10), "thumbs": (1.3, 2, 5)}
"""How many times the incumbent's rate the candidate's is supposed to be."""
_LEANING = 2
"""A likelihood ratio above which a step is held, though it proves nothing yet."""
_LEAST_OF_THE_INCUMBENT = 0.5
"""Of the requests that it should have had when the candidate has had enough."""

Thumbs = tuple[int, int]


class _Share(NamedTuple):
    bad: int
    of: int


@dataclass(frozen=True)
class Evidence:
    """Each pair is the incumbent's, and the candidate's."""

    steps: dict[int, tuple[Traffic, Traffic]]
    thumbs: tuple[Thumbs, Thumbs] = ((0, 0), (0, 0))
    """Up and down."""

    def figures(self, side: int) -> SideFigures:
        whole = sum((pair[side] for pair in self.steps.values()), Traffic())
        return SideFigures(
            requests=whole.requests,
            errors=whole.errors,
            mean_seconds=round(whole.seconds / whole.timed, 3) if whole.timed else None,
            thumbs_up=self.thumbs[side][0],
            thumbs_down=self.thumbs[side][1],
        )

    def log_ratios(self) -> dict[str, float]:
        """A reply is slow past an edge, and the candidate's only past the next, which is 1.4 times as long."""
        pairs = self.steps.values()
        errors = [(_Share(old.errors, old.requests), _Share(new.errors, new.requests)) for old, new in pairs]
        slow = [
            [(_Share(old.slower[at], old.timed), _Share(new.slower[at + 1], new.timed)) for old, new in pairs]
            for at in range(len(LATENCY_EDGES) - 1)
        ]
        old, new = (_Share(down, up + down) for up, down in self.thumbs)
        views = {"errors": [errors], "latency": slow, "thumbs": [[(old, new)]]}
        return {
            name: _log_mean([_log_ratio(steps, ratio) for steps in views[name] for ratio in ratios])
            for name, ratios in _RATIOS.items()
        }


def judge(canary: Canary, evidence: Evidence, seconds: float) -> tuple[Literal["holding", "passed", "worse"], str]:
    """`seconds` is how long the step has lasted."""
    ratios = evidence.log_ratios()
    figures = _in_words(evidence.figures(0), evidence.figures(1))
    if worse := [name for name, ratio in ratios.items() if ratio >= -math.log(_RISKS[name])]:
        return "worse", f"{canary.submission_id} is worse in {' and '.join(worse)}. {figures}"
    old, new = evidence.steps.get(canary.step, (Traffic(), Traffic()))
    if new.requests < canary.step_requests:
        return (
            "holding",
            f"Too little traffic: it has had {new.requests} of the {canary.step_requests} requests that a step needs.",
        )
    if old.requests < _LEAST_OF_THE_INCUMBENT * canary.step_requests * min(1, 100 / (canary.percent or 50) - 1):
        return "holding", f"Too little traffic: the incumbent has had only {old.requests} requests in this step."
    if leaning := [name for name, ratio in ratios.items() if ratio > math.log(_LEANING)]:
        return "holding", f"It may be worse in {' and '.join(leaning)}, and more traffic will tell. {figures}"
    if seconds < canary.step_seconds:
        return "holding", f"It is no worse so far, and a step lasts {canary.step_seconds:g} s."
    return "passed", f"{canary.submission_id} is not found to be worse. {figures}"


def _log_ratio(steps: Iterable[tuple[_Share, _Share]], ratio: float) -> float:
    return sum(
        new.bad * math.log(ratio) - (old.bad + new.bad) * math.log1p((ratio - 1) * new.of / (old.of + new.of))
        for old, new in steps
        if old.of and new.of
    )


def _log_mean(logs: Sequence[float]) -> float:
    most = max(logs)
    return most + math.log(sum(math.exp(each - most) for each in logs) / len(logs))


def _in_words(old: SideFigures, new: SideFigures) -> str:
    parts = [f"Errors: {new.errors} of {new.requests} against {old.errors} of {old.requests}."]
    if old.mean_seconds is not None and new.mean_seconds is not None:
        parts.append(f"Mean latency: {new.mean_seconds:.2f} s against {old.mean_seconds:.2f} s.")
    if any(thumbs := [side.thumbs_up + side.thumbs_down for side in (new, old)]):
        parts.append(f"Thumbs down: {new.thumbs_down} of {thumbs[0]} against {old.thumbs_down} of {thumbs[1]}.")
    return " ".join(parts)
