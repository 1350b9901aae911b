"""Serves many small reads of an artifact from a few large ones."""

import threading
from functools import lru_cache

from seatrial_models.files import Files

_CHUNK_BYTES = 8 * 2**20
_KEPT_CHUNKS = 4
"""Enough for the places in a shard that are read in turn: its weights, its scales, its zero points and its shapes."""


class ChunkedFiles(Files):
    """Reads files in whole chunks, and keeps the last few. A read of half a chunk or more goes straight through.

    A bucket takes about as long to return a layer's scales as to return megabytes, and a model has hundreds of layers.
    """

    def __init__(self, files: Files) -> None:
        self.repo, self.names = files.repo, files.names
        self._files = files
        self._chunk = lru_cache(_KEPT_CHUNKS)(self._read_chunk)
        self._lock = threading.Lock()  # Without it, two threads would fetch the same chunk.

    def size(self, name: str) -> int:
        return self._files.size(name)

    def read(self, name: str, start: int, stop: int) -> bytearray:
        if stop - start >= _CHUNK_BYTES // 2:
            return self._files.read(name, start, stop)
        data = bytearray()
        with self._lock:
            for first in range(start - start % _CHUNK_BYTES, stop, _CHUNK_BYTES):
                data += memoryview(self._chunk(name, first))[max(0, start - first) : stop - first]
        return data

    def _read_chunk(self, name: str, first: int) -> bytearray:
        return self._files.read(name, first, min(first + _CHUNK_BYTES, self.size(name)))
