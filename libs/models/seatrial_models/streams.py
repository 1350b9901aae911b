"""Serves many short reads of remote files from a few long downloads.

A mirror may take many seconds to start on each request. So a download runs to the end of its file, and advances only as
its bytes are read. Readers should go through a file from front to back; threads may be a little out of order.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from seatrial_models.ranges import CHUNK_BYTES

MAX_SKIP_BYTES = 64 * 2**20
"""A read that lies further ahead of every download starts a new one. Bytes that a read skips are kept for others."""
_MAX_DOWNLOADS = 4
_MAX_PARTLY_READ = 32


@dataclass(eq=False)
class _Download:
    name: str
    position: int
    chunks: Iterator[memoryview]


@dataclass(frozen=True, eq=False)
class _Chunk:
    name: str
    start: int
    stop: int
    data: memoryview


class Streams:
    """The open downloads of one repo. Each of its collections drops its oldest member when it is full."""

    def __init__(self, download: Callable[[str, int], Iterator[memoryview]]) -> None:
        """`download` yields a file's bytes from an offset to its end."""
        self._download = download
        self._lock = threading.Lock()
        self._downloads = deque[_Download](maxlen=_MAX_DOWNLOADS)
        self._skipped = deque[_Chunk](maxlen=MAX_SKIP_BYTES // CHUNK_BYTES + 1)
        self._partly_read = deque[_Chunk](maxlen=_MAX_PARTLY_READ)

    def read(self, name: str, start: int, stop: int) -> bytearray:
        with self._lock:  # A thread that waits here holds no buffer yet, which leaves room for the skipped chunks.
            data = memoryview(result := bytearray(stop - start))
            position = start
            while position < stop:
                chunk = self._take_kept(name, position) or self._fetch(name, position)
                part = chunk.data[position - chunk.start : stop - chunk.start]
                data[position - start : position - start + len(part)] = part
                position += len(part)
                if len(part) < len(chunk.data):
                    self._partly_read.append(chunk)
            return result

    def _take_kept(self, name: str, position: int) -> _Chunk | None:
        for kept in (self._partly_read, self._skipped):
            if chunk := next((each for each in kept if each.start <= position < each.stop and each.name == name), None):
                kept.remove(chunk)
                return chunk
        return None

    def _fetch(self, name: str, position: int) -> _Chunk:
        """Advance the nearest download to the chunk that has that byte. A download that fails is not used again."""
        behind = [
            each for each in self._downloads if each.name == name and 0 <= position - each.position <= MAX_SKIP_BYTES
        ]
        if download := max(behind, key=lambda each: each.position, default=None):
            self._downloads.remove(download)
        else:
            download = _Download(name, position, self._download(name, position))
        for data in download.chunks:
            chunk = _Chunk(name, download.position, download.position + len(data), data)
            download.position = chunk.stop
            if chunk.stop > position:
                self._downloads.append(download)
                return chunk
            self._skipped.append(chunk)
        raise EOFError(f"{name} ends before byte {position}")
