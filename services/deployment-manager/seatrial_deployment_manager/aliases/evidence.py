"""Decides whether a canary is worse than the incumbent, with a sequential test. Nothing here does I/O.

If both models are equally good, the candidate gets the same share of bad events as it gets of requests. The likelihood
ratio of a higher rate against that, averaged over several rates, is then a martingale. By Ville's inequality, the
chance that it ever reaches 1 / risk is at most `risk`, however often it is checked. Each step splits the traffic
differently, so each has its own ratio, and they are multiplied.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from seatrial_common.contract.aliases import Canary
from seatrial_common.records.canaries import LATENCY_EDGES, SideFigures, Traffic

_RISKS = {"errors": 0.005, "latency": 0.001, "thumbs": 0.004}
"""The chance that each measure rolls back a model that is no worse. They add up to 1%."""
_RATE_RATIOS = {"errors": (2, 5, 25), "latency": (1.5, 3, 10), "thumbs": (1.3, 2, 5)}
"""The alternative hypotheses: the candidate's rate of bad events, as a multiple of the incumbent's."""
_HOLD_RATIO = 2
"""A likelihood ratio above which a step is held, though it proves nothing yet."""
_MIN_INCUMBENT_SHARE = 0.5
"""The fraction of its expected requests that the incumbent must have had before a step can pass."""

INCUMBENT, CANDIDATE = 0, 1

ThumbCounts = tuple[int, int]
"""Thumbs up, and thumbs down."""


class _Rate(NamedTuple):
    bad: int
    total: int


@dataclass(frozen=True)
class Evidence:
    """What has been observed during a canary. In each pair, the incumbent comes first and the candidate second."""

    steps: dict[int, tuple[Traffic, Traffic]]
    thumbs: tuple[ThumbCounts, ThumbCounts] = ((0, 0), (0, 0))

    def totals(self, side: int) -> SideFigures:
        """Add up the traffic of `INCUMBENT` or `CANDIDATE` over all steps."""
        whole = sum((pair[side] for pair in self.steps.values()), Traffic())
        return SideFigures(
            requests=whole.requests,
            errors=whole.errors,
            mean_seconds=round(whole.seconds / whole.timed, 3) if whole.timed else None,
            thumbs_up=self.thumbs[side][0],
            thumbs_down=self.thumbs[side][1],
        )

    def log_ratios(self) -> dict[str, float]:
        """Return the log likelihood ratio that the candidate is worse, for errors, latency and thumbs.

        Latency is tested at each edge of the histogram. The candidate's replies count as slow only past the next
        edge, which is 1.4 times as long, so that a small difference is tolerated.
        """
        pairs = self.steps.values()
        errors = [(_Rate(old.errors, old.requests), _Rate(new.errors, new.requests)) for old, new in pairs]
        slow = [
            [(_Rate(old.slower[at], old.timed), _Rate(new.slower[at + 1], new.timed)) for old, new in pairs]
            for at in range(len(LATENCY_EDGES) - 1)
        ]
        old, new = (_Rate(down, up + down) for up, down in self.thumbs)
        samples = {"errors": [errors], "latency": slow, "thumbs": [[(old, new)]]}
        return {
            name: _log_mean([_log_ratio(steps, ratio) for steps in samples[name] for ratio in ratios])
            for name, ratios in _RATE_RATIOS.items()
        }


def judge(canary: Canary, evidence: Evidence, seconds: float) -> tuple[Literal["holding", "passed", "worse"], str]:
    """Return the verdict on the current step, which has lasted `seconds`, and a message that explains it."""
    ratios = evidence.log_ratios()
    summary = _describe(evidence.totals(INCUMBENT), evidence.totals(CANDIDATE))
    if worse := [name for name, ratio in ratios.items() if ratio >= -math.log(_RISKS[name])]:
        return "worse", f"{canary.submission_id} is worse in {' and '.join(worse)}. {summary}"
    old, new = evidence.steps.get(canary.step, (Traffic(), Traffic()))
    if new.requests < canary.step_requests:
        return (
            "holding",
            f"Too little traffic: it has had {new.requests} of the {canary.step_requests} requests that a step needs.",
        )
    if old.requests < _MIN_INCUMBENT_SHARE * canary.step_requests * min(1, 100 / (canary.percent or 50) - 1):
        return "holding", f"Too little traffic: the incumbent has had only {old.requests} requests in this step."
    if suspected := [name for name, ratio in ratios.items() if ratio > math.log(_HOLD_RATIO)]:
        return "holding", f"It may be worse in {' and '.join(suspected)}, and more traffic will tell. {summary}"
    if seconds < canary.step_seconds:
        return "holding", f"It is no worse so far, and a step lasts {canary.step_seconds:g} s."
    return "passed", f"{canary.submission_id} is not found to be worse. {summary}"


def _log_ratio(steps: Iterable[tuple[_Rate, _Rate]], ratio: float) -> float:
    return sum(
        new.bad * math.log(ratio) - (old.bad + new.bad) * math.log1p((ratio - 1) * new.total / (old.total + new.total))
        for old, new in steps
        if old.total and new.total
    )


def _log_mean(logs: Sequence[float]) -> float:
    most = max(logs)
    return most + math.log(sum(math.exp(each - most) for each in logs) / len(logs))


def _describe(old: SideFigures, new: SideFigures) -> str:
    parts = [f"Errors: {new.errors} of {new.requests} against {old.errors} of {old.requests}."]
    if old.mean_seconds is not None and new.mean_seconds is not None:
        parts.append(f"Mean latency: {new.mean_seconds:.2f} s against {old.mean_seconds:.2f} s.")
    if any(thumbs := [side.thumbs_up + side.thumbs_down for side in (new, old)]):
        parts.append(f"Thumbs down: {new.thumbs_down} of {thumbs[0]} against {old.thumbs_down} of {thumbs[1]}.")
    return " ".join(parts)
