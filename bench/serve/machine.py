"""What this machine can do at best, on torch's threads."""

from timeit import repeat

import torch


def bandwidth() -> float:
    """Bytes a second, read from far more memory than any cache holds."""
    values = torch.ones(2**28)
    return values.nbytes / min(repeat(values.sum, number=1, repeat=10))


def multiply_adds() -> float:
    """Of 16-bit integers, a second. One instruction does twice as many of those as of the floats that are timed."""
    square = torch.randn(2048, 2048)
    return 2 * len(square) ** 3 / min(repeat(lambda: square @ square, number=1, repeat=10))
