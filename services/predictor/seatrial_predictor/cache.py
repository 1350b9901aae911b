"""Keeps artifacts' files by their digests, in a folder that the predictors of one node share."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from seatrial_common.contract.manifest import FileEntry
from seatrial_models.digests import entry_of


class FileCache:
    """A size-limited cache that evicts the least recently used files.

    A process holds a shared lock on each file that it uses until it ends, so that no other process removes it.
    """

    def __init__(self, folder: Path, size: int) -> None:
        self._folder = folder
        self._size = size

    def get(self, entry: FileEntry, download: Callable[[Path], None]) -> Path | None:
        """Return the cached file, downloading it if needed. Return None if there is no room or it is corrupt."""
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / bytes.fromhex(entry.sha256).hex()
        with (self._folder / f".{path.name[:2]}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Predictors that start together fetch a file once.
            if self._lock_if_valid(path, entry):
                return path
            path.unlink(missing_ok=True)
            if not self._make_room(entry.size):
                return None
            for unfinished in self._folder.glob(f"{path.name}.*"):
                unfinished.unlink(missing_ok=True)
            download(path)
            return path if self._lock_if_valid(path, entry) else None

    def _lock_if_valid(self, path: Path, entry: FileEntry) -> bool:
        """Lock the file for the life of the process if it matches the entry, and return whether it does."""
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if path.exists() and entry_of(path) == entry:
            path.touch()
            return True
        os.close(descriptor)
        return False

    def _make_room(self, needed: int) -> bool:
        """Evict unlocked files, oldest first, and return whether `needed` bytes now fit."""
        if needed > self._size:
            return False
        files = {}
        for path in self._folder.glob("[!.]*"):
            with suppress(FileNotFoundError):
                files[path] = path.stat()
        excess = sum(each.st_size for each in files.values()) + needed - self._size
        for path in sorted(files, key=lambda path: files[path].st_mtime):
            if excess > 0:
                with suppress(FileNotFoundError, BlockingIOError), path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
                    excess -= files[path].st_size
        return excess <= 0
