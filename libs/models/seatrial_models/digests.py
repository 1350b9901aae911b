"""Sizes and SHA-256 digests of an artifact's files."""

import hashlib
from pathlib import Path

from seatrial_common.contract.manifest import FileEntry


def entry_of(path: Path) -> FileEntry:
    with path.open("rb") as file:
        return FileEntry(size=path.stat().st_size, sha256=hashlib.file_digest(file, "sha256").hexdigest())


def version_of(folder: Path) -> str:
    """Return a downloaded model's commit, or for any other folder a digest of its weights."""
    if folder.parent.name == "snapshots":
        return folder.name[:12]
    weights = sorted(path for path in folder.iterdir() if path.suffix in (".safetensors", ".bin"))
    return hashlib.sha256("".join(entry_of(path).sha256 for path in weights).encode()).hexdigest()[:12]
