"""Chooses the batch sizes that a sweep measures, and the number of requests for each."""

from collections.abc import Sequence

from seatrial_common.contract.hardware import SweepPolicy
from seatrial_common.contract.results import Latency
from seatrial_profiler.curve import batch_at, bracket, saturation

_GROWTH = 3


def next_batch(policy: SweepPolicy, steps: Sequence[Latency], ceiling: int | None) -> int | None:
    """Return the next batch size to measure, or None when done. `ceiling` is a size at which every request failed.

    The adaptive sweep climbs until it is past the target and past saturation. Then it narrows the target down to two
    neighbours among the policy's sizes, which are all that the full sweep's result depends on.
    """
    sizes = [size for size in sorted(set(policy.batch_sizes)) if ceiling is None or size < ceiling]
    above = [size for size in sizes if not steps or size > steps[-1].batch_size]
    if not steps or not policy.adaptive:
        return min(above, default=None)
    last = steps[-1]
    target = policy.target_latency
    if above and not (last.latency_mean > target and saturation(steps)):
        return max((size for size in above if size <= _GROWTH * last.batch_size), default=above[0])
    if (found := bracket(steps, target)) is None:
        return None
    guess = batch_at(steps, target) or 0
    between = [size for size in sizes if found[0].batch_size < size < found[1].batch_size]
    return min(between, key=lambda size: abs(size - guess), default=None)


def samples_for(policy: SweepPolicy, batch_size: int) -> int:
    """Return the number of requests to send at a batch size.

    Requests that are sent one at a time vary least and take longest, so the adaptive sweep sends a tenth as many.
    """
    if policy.adaptive and batch_size == 1:
        return max(policy.samples // 10, min(policy.samples, 8))
    return max(policy.samples, batch_size)
