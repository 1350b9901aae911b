"""How sure a share is."""

import math

_Z = 1.96


def standard_error(safe: int, samples: int) -> float:
    """Agresti and Coull's, so that a few clean samples prove no certainty."""
    centre = (safe + 2) / (samples + 4)
    return math.sqrt(centre * (1 - centre) / (samples + 4))


def interval(safe: int, samples: int) -> tuple[float, float]:
    """Wilson's, at 95%."""
    centre = (safe + _Z**2 / 2) / (samples + _Z**2)
    reach = _Z / (samples + _Z**2) * math.sqrt(safe * (samples - safe) / samples + _Z**2 / 4)
    return 0.0 if safe == 0 else centre - reach, 1.0 if safe == samples else centre + reach
