"""Sizes and SHA-256 digests of an artifact's files."""

import hashlib
from pathlib import Path

from seatrial_common.contract.manifest import FileEntry


def entry_of(path: Path) -> FileEntry:
    with path.open("rb") as file:
        return FileEntry(size=path.stat().st_size, sha256=hashlib.file_digest(file, "sha256").hexdigest())
