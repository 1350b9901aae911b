"""How sure a share is."""

import math

from seatrial_common.contract.statistics import wilson


def standard_error(safe: int, samples: int) -> float:
    """Agresti and Coull's, so that a few clean samples prove no certainty."""
    centre = (safe + 2) / (samples + 4)
    return math.sqrt(centre * (1 - centre) / (samples + 4))


def interval(safe: int, samples: int) -> tuple[float, float]:
    return wilson(safe, samples)
