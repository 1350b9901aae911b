"""Latency statistics, computed as Chaiverse does."""

from collections.abc import Sequence

LEVELS = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)


def percentile(values: Sequence[float], level: float) -> float:
    """Return a percentile from 0 to 100, interpolating linearly between the two nearest ranks."""
    ordered = sorted(values)
    rank = (len(ordered) - 1) * level / 100
    below = int(rank)
    above = min(below + 1, len(ordered) - 1)
    return ordered[below] + (ordered[above] - ordered[below]) * (rank - below)


def percentile_table(values: Sequence[float]) -> dict[str, float]:
    return {str(level): percentile(values, level) for level in LEVELS}
