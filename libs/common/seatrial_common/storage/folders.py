"""Which local paths a submission may read."""

import os
from collections.abc import Sequence
from pathlib import Path


def is_under(path: str | Path, roots: Sequence[Path]) -> bool:
    """Whether the path, with its links followed, lies in one of the roots."""
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(root)) for root in roots)
