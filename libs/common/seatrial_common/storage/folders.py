"""Checks whether a local path or an `s3://` URI lies within the places that a submission may read."""

import os
from collections.abc import Sequence
from pathlib import Path


def is_under(path: str | Path, roots: Sequence[Path]) -> bool:
    """Return whether the path, with its links followed, lies in one of the roots."""
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(root)) for root in roots)


def is_under_prefix(uri: str, prefixes: Sequence[str]) -> bool:
    """Return whether the URI lies under one of the prefixes. `s3://models/team` does not cover `s3://models/team-b`."""
    return any(f"{uri}/".startswith(f"{prefix.rstrip('/')}/") for prefix in prefixes)
