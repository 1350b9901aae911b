"""How sure a share is, and whether two differ."""

import math

Z = 1.96
"""Standard errors to each side of an interval at 95%."""


def wilson(hits: int, samples: int) -> tuple[float, float]:
    """Wilson's interval, at 95%."""
    centre = (hits + Z**2 / 2) / (samples + Z**2)
    reach = Z / (samples + Z**2) * math.sqrt(hits * (samples - hits) / samples + Z**2 / 4)
    return 0.0 if hits == 0 else centre - reach, 1.0 if hits == samples else centre + reach


def standard_error(hits: int, samples: int) -> float:
    """Agresti and Coull's, so that a few clean samples prove no certainty."""
    centre = (hits + 2) / (samples + 4)
    return math.sqrt(centre * (1 - centre) / (samples + 4))


def sign_test(fewer: int, more: int) -> float:
    """The chance that a fair coin gives `fewer` heads or less, beside `more` tails. It is McNemar's exact test."""
    tosses = fewer + more
    scale = math.lgamma(tosses + 1) - tosses * math.log(2)
    return min(1, sum(math.exp(scale - math.lgamma(k + 1) - math.lgamma(tosses - k + 1)) for k in range(fewer + 1)))
