"""Carries rows to the recorder, as JSON lines on the stream `TRANSIT`."""

import asyncio
import json
import uuid
import zlib
from collections import deque
from collections.abc import Iterable
from functools import partial

import structlog
from nats.js.api import RawStreamMsg
from nats.js.errors import APIError
from prometheus_client import Counter

from seatrial_common.contract.request_log import Row
from seatrial_common.errors import OutageError
from seatrial_common.messaging.bus import Bus
from seatrial_common.records import namespaces
from seatrial_log.erasures import Erasures

log = structlog.get_logger()

DROPPED = Counter("seatrial_log_dropped", "Rows, or their content, that never reached the request log.", ["reason"])

_PREFIX = namespaces.TRANSIT.removesuffix(">")
_BATCH_BYTES = 2**18
_HEADER_BYTES = 1024
_COMPRESSED = {"Content-Encoding": "deflate"}
_FLUSH_SECONDS = 1
_MAX_WAITING_BYTES = 64 * 2**20


class Publisher:
    """Collects rows in memory, and publishes them in batches. An erased user's content is left out."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._erasures = Erasures(bus)
        self._waiting = dict[type[Row], deque[bytes]]()
        self._bytes = 0
        self._is_full = False
        self._flushing = asyncio.Lock()
        for reason in ("buffer_full", "too_large"):
            DROPPED.labels(reason)

    def add(self, row: Row) -> None:
        """Queue a row without waiting. If NATS has taken nothing for so long that 64 MiB wait, the row is dropped."""
        if self._bytes < _MAX_WAITING_BYTES:
            self._queue(row)
            return
        DROPPED.labels("buffer_full").inc()
        if not self._is_full:
            self._is_full = True
            log.error("Records are being dropped", remedy="Check that NATS and the recorder run.")

    async def publish(self, rows: Iterable[Row]) -> None:
        """Publish rows, and return when the stream has them."""
        await self._erasures.refresh()
        for row in rows:
            self._queue(row)
        await self.flush()

    async def flush(self) -> None:
        """Publish the rows that wait now. Those that fail go on waiting."""
        async with self._flushing:
            for kind, lines in list(self._waiting.items()):
                left = len(lines)
                while left > 0:
                    batch = _next_batch(lines, min(_BATCH_BYTES, self._room))
                    await self._send(kind, batch)
                    self._bytes -= sum(len(lines.popleft()) for _ in batch)
                    left -= len(batch)
            self._is_full = False

    async def keep_flushing(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._erasures.follow())
            while True:
                await asyncio.sleep(_FLUSH_SECONDS)
                await self.flush()

    @property
    def _room(self) -> int:
        return self._bus.client.max_payload - _HEADER_BYTES

    def _queue(self, row: Row) -> None:
        line = _line(self._erasures.screened(row))
        self._waiting.setdefault(type(row), deque()).append(line)
        self._bytes += len(line)

    async def _send(self, kind: type[Row], lines: list[bytes]) -> None:
        data = b"".join(lines)
        headers = {"Nats-Msg-Id": uuid.uuid4().hex}
        if len(data) > self._room:  # Then it is one row.
            if len(compressed := await asyncio.to_thread(zlib.compress, data)) <= self._room:
                data, headers = compressed, headers | _COMPRESSED
            else:
                row = parse_row(kind, data).without_content()
                log.warning("A row's content is too large for NATS, and is left out", id=row.id, bytes=len(data))
                DROPPED.labels("too_large").inc()
                data = _line(row.model_copy(update={"too_large": True} if "too_large" in kind.model_fields else {}))
        await self._bus.retry_during_outage(partial(self._store, _PREFIX + kind.TABLE, data, headers))

    async def _store(self, subject: str, data: bytes, headers: dict[str, str]) -> None:
        try:
            await self._bus.js.publish(subject, data, headers=headers)
        except APIError as error:
            # Repeating this call would make the whole bus count as down, and take the gateway out of service.
            if "maximum bytes exceeded" in (error.description or ""):
                remedy = "Check that the recorder runs, and that it can write to the bucket."
                raise OutageError("log_backlog", "The request log's stream is full.", remedy) from None
            raise


def unpack(message: RawStreamMsg) -> tuple[str, list[bytes]]:
    """Return the table that a message is for, and its rows as JSON."""
    data = message.data or b""
    if _COMPRESSED.items() <= (message.headers or {}).items():
        data = zlib.decompress(data)
    return (message.subject or "").removeprefix(_PREFIX), data.splitlines()


def parse_row(kind: type[Row], line: bytes) -> Row:
    """Parse a line. pydantic's own parser would refuse a row around a request that is nested to the gateway's limit."""
    return kind.model_validate(json.loads(line))


def _line(row: Row) -> bytes:
    return row.__pydantic_serializer__.to_json(row) + b"\n"


def _next_batch(lines: deque[bytes], limit: int) -> list[bytes]:
    """Return as many of the first lines as fit in `limit` bytes, and at least one."""
    batch = list[bytes]()
    for line in lines:
        if (limit := limit - len(line)) < 0 and batch:
            break
        batch.append(line)
    return batch
