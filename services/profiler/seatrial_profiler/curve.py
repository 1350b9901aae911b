"""Figures read off a latency curve."""

from collections.abc import Sequence
from itertools import pairwise

from seatrial_common.contract.results import Latency


def throughput_at(latencies: Sequence[Latency], target: float) -> float | None:
    """The batch size at which mean latency first reaches the target, divided by it. None outside the measured range."""
    for low, high in pairwise(sorted(latencies, key=lambda step: step.batch_size)):
        if low.latency_mean <= target <= high.latency_mean:
            rise = high.latency_mean - low.latency_mean
            share = (target - low.latency_mean) / rise if rise else 0
            return (low.batch_size + share * (high.batch_size - low.batch_size)) / target
    return None
