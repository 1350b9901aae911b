"""Confidence intervals and significance tests for proportions."""

import math

Z = 1.96
"""The number of standard errors on each side of a 95% confidence interval."""


def wilson(hits: int, samples: int) -> tuple[float, float]:
    """Return Wilson's 95% confidence interval for a proportion."""
    centre = (hits + Z**2 / 2) / (samples + Z**2)
    half_width = Z / (samples + Z**2) * math.sqrt(hits * (samples - hits) / samples + Z**2 / 4)
    return 0.0 if hits == 0 else centre - half_width, 1.0 if hits == samples else centre + half_width


def standard_error(hits: int, samples: int) -> float:
    """Return the Agresti-Coull standard error of a proportion, which is above zero even if all samples agree."""
    centre = (hits + 2) / (samples + 4)
    return math.sqrt(centre * (1 - centre) / (samples + 4))


def sign_test(fewer: int, more: int) -> float:
    """Return the chance of at most `fewer` heads in `fewer + more` tosses of a fair coin (McNemar's exact test)."""
    tosses = fewer + more
    scale = math.lgamma(tosses + 1) - tosses * math.log(2)
    return min(1, sum(math.exp(scale - math.lgamma(k + 1) - math.lgamma(tosses - k + 1)) for k in range(fewer + 1)))
