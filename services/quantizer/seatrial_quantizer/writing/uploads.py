"""Uploads files to an S3 prefix in parts, while the next parts are being made."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from seatrial_common.storage.store import Store
from seatrial_models.bucket import S3Files
from seatrial_models.files import Files

T = TypeVar("T")

TRIES = 7
"""The tries for each request, so that only a part that fails is sent again."""

_PART_BYTES = 8 * 2**20
_CONNECTIONS = 6
_WAITING_PARTS = 4


class Uploads:
    def __init__(self, store: Store, prefix: str) -> None:
        self.store = store
        self.uri = prefix
        self._pool = ThreadPoolExecutor(_CONNECTIONS)
        self._room = threading.Semaphore(_CONNECTIONS + _WAITING_PARTS)
        self._sending: list[Future[object]] = []

    def create(self, name: str) -> "_Upload":
        return _Upload(self, self.uri + name)

    def send(self, request: Callable[[], T]) -> Future[T]:
        """Queue a request, blocking while the queue is full. This raises the error of any earlier request."""
        self._room.acquire()
        for sent in [each for each in self._sending if each.done()]:
            self._sending.remove(sent)
            sent.result()
        future = self._pool.submit(request)
        future.add_done_callback(lambda _: self._room.release())
        self._sending.append(future)  # type: ignore[arg-type]
        return future

    def flush(self) -> Files:
        while self._sending:
            self._sending.pop(0).result()
        return S3Files(self.store, self.uri)

    def stop(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class _Upload:
    def __init__(self, uploads: Uploads, uri: str) -> None:
        self._uploads = uploads
        self._store = uploads.store
        self._uri = uri
        self._part = bytearray()
        self._id: str | None = None
        self._tags: list[Future[str]] = []

    def write(self, data: bytes | memoryview) -> None:
        """Buffer data and send it in equal parts, since some stores want all parts but the last to be of one size."""
        rest = memoryview(data)
        while len(rest) >= (room := _PART_BYTES - len(self._part)):
            self._part += rest[:room]
            rest = rest[room:]
            self._send_part()
        self._part += rest

    def close(self) -> None:
        if (upload := self._id) is None:
            self._uploads.send(lambda: self._store.put(self._uri, bytes(self._part)))
            return
        if self._part:
            self._send_part()
        # Its parts are ahead of it in the pool's queue, so this cannot wait for ever.
        self._uploads.send(lambda: self._store.finish_upload(self._uri, upload, [tag.result() for tag in self._tags]))

    def _send_part(self) -> None:
        upload = self._id = self._id or self._store.start_upload(self._uri)
        part = self._part
        number = len(self._tags) + 1
        self._part = bytearray()
        self._tags.append(self._uploads.send(lambda: self._store.put_part(self._uri, upload, number, part)))
