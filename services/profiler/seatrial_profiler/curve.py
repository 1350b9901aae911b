"""Derives throughput and concurrency from a latency curve. Every function takes the steps in order of batch size."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from seatrial_common.contract.results import Latency

_NEAR_THE_PEAK = 0.9


def bracket(steps: Sequence[Latency], target: float) -> tuple[Latency, Latency] | None:
    """Return the first two neighbouring steps whose mean latencies enclose the target, if any."""
    return next(((low, high) for low, high in pairwise(steps) if low.latency_mean <= target <= high.latency_mean), None)


def batch_at(steps: Sequence[Latency], target: float) -> float | None:
    """Interpolate the batch size at which mean latency reaches the target. Return None outside the measured range."""
    if (found := bracket(steps, target)) is None:
        return None
    low, high = found
    rise = high.latency_mean - low.latency_mean
    return low.batch_size + (high.batch_size - low.batch_size) * ((target - low.latency_mean) / rise if rise else 0)


def throughput_at(steps: Sequence[Latency], target: float) -> float | None:
    batch = batch_at(steps, target)
    return None if batch is None else batch / target


def saturation(steps: Sequence[Latency]) -> int | None:
    """Return the smallest batch size with 90% of the peak throughput, or None if throughput is still climbing.

    Between two steps it interpolates batch size over throughput, which by Little's law is a latency and near linear.
    """
    enough = _NEAR_THE_PEAK * max(step.throughput for step in steps)
    first = next(index for index, step in enumerate(steps) if step.throughput >= enough)
    if first in (0, len(steps) - 1):
        return steps[0].batch_size if first == 0 and len(steps) > 1 else None
    low = steps[first - 1]
    high = steps[first]
    start = low.batch_size / low.throughput
    end = high.batch_size / high.throughput
    slope = (end - start) / (high.batch_size - low.batch_size)
    between = range(low.batch_size, high.batch_size)
    return next(
        (size for size in between if size >= enough * (start + slope * (size - low.batch_size))), high.batch_size
    )


def recommended_concurrency(steps: Sequence[Latency], target: float) -> int | None:
    """Return the largest concurrency that meets the target, has no errors and still adds throughput, if any."""
    if steps[0].errors or steps[0].latency_mean > target:
        return None
    within = batch_at(steps, target) or steps[-1].batch_size
    clean = [low.batch_size for low, high in pairwise(steps) if high.errors]
    return int(min(within, saturation(steps) or within, *clean))


def best_throughput_within(steps: Sequence[Latency], target: float) -> float | None:
    """Return the highest throughput without errors and within the target latency, if any step has one."""
    clean = list(takewhile(lambda step: not step.errors, steps))
    measured = [step.throughput for step in takewhile(lambda step: step.latency_mean <= target, clean)]
    return max([*measured, throughput_at(clean, target) or 0]) if measured else None
