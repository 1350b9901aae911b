"""Typed reads and compare-and-set appends on JetStream."""

import asyncio
import copy
import json
import math
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Self, TypeVar

import nats.errors
from nats.aio.client import Client
from nats.js.api import ConsumerConfig, DeliverPolicy, RawStreamMsg
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError, ServiceUnavailableError
from pydantic import ValidationError

from seatrial_common.contract.base import FORMAT_VERSION, E, Event, now
from seatrial_common.errors import FinalError, OutageError
from seatrial_common.messaging import nats_patches
from seatrial_common.messaging.cancellation import preserve_cancellation
from seatrial_common.messaging.connection import connection_options, credentials, log_connection_error
from seatrial_common.messaging.reader import InterruptedReadError, read_in_order
from seatrial_common.messaging.stored import Stored
from seatrial_common.records.converters import read_record
from seatrial_common.settings import BusSettings
from seatrial_common.storage.disk import full_disk
from seatrial_common.telemetry import tracing

T = TypeVar("T")

_EXPECTED_SEQUENCE = "Nats-Expected-Last-Subject-Sequence"
_REFUSED = "Authorization Violation"
_WRONG_LAST_SEQUENCE = (10071, 10164)
UNAVAILABLE_ERRORS = (
    TimeoutError,
    nats.errors.NoRespondersError,
    nats.errors.OutboundBufferLimitError,
    NoStreamResponseError,
    ServiceUnavailableError,
    InterruptedReadError,
)
"""What nats-py raises while a server restarts or a stream elects its leader."""
_UNAVAILABLE_CODES = (10005, 10009, 10040, 10118, 10119, 10158)
"""JetStream's codes for the same, which come with other statuses: no peers, no leader, a stream or consumer offline,
and a repeated publish whose first copy is still being replicated."""
_ELECTION_SECONDS = 15
"""An election takes 4 to 6 s, and a call that it swallows 5 s more. What has failed for longer is an outage."""


class Bus:
    """A connection to NATS on which every call is repeated while JetStream is unavailable."""

    def __init__(self, client: Client, settings: BusSettings, source: str, outage_timeout: float | None) -> None:
        self.client = client
        self.js = client.jetstream()
        self.settings = settings
        self.source = source
        self.last_unavailable_at = -math.inf
        """When a call last found JetStream unavailable, on the monotonic clock."""
        self._outage_timeout = outage_timeout
        self._server_is_local = client.connected_url and client.connected_url.hostname in ("127.0.0.1", "localhost")
        self._failing_calls: dict[object, tuple[float, Exception]] = {}
        """For each call that is being repeated, when it began and its last error."""

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        settings: BusSettings,
        source: str,
        outage_timeout: float | None = None,
        connect_timeout: float | None = None,
    ) -> AsyncIterator[Self]:
        """Connect to NATS, with `source` as the name of the connection and of its events' sender.

        The timeouts say how long a call, and the first connection, wait for an absent server. Services wait for ever.
        """
        nats_patches.apply()
        client = Client()
        is_connecting = True

        async def on_error(error: Exception) -> None:
            if outage_timeout is None:
                await log_connection_error(error)
            elif is_connecting and _REFUSED in str(error):  # Another try would be refused too.
                await client.close()
                raise error

        try:
            user, password, tls = credentials(settings)
            options = connection_options(settings, source)
            async with asyncio.timeout(connect_timeout or outage_timeout):
                await client.connect(**options, user=user, password=password, tls=tls, error_cb=on_error)
        except (OSError, nats.errors.Error) as error:
            raise _connection_failure(settings.nats_url, client.last_error or error) from None
        is_connecting = False
        try:
            yield cls(client, settings, source, outage_timeout)
        finally:
            with suppress(OSError, nats.errors.Error):
                await client.close()

    def for_requests(self) -> Self:
        """Return a bus on the same connection whose calls outlast an election and then fail, since a user waits."""
        bus = copy.copy(self)
        bus._outage_timeout = _ELECTION_SECONDS
        return bus

    def outage(self, lasting: float = _ELECTION_SECONDS) -> OutageError | None:
        """Return an outage that is known without asking: a full disk, or a call that has failed for that long."""
        if self._server_is_local and (full := full_disk(self.settings.home)):
            return full
        stuck = (error for since, error in self._failing_calls.values() if time.monotonic() - since > lasting)
        return next(map(_jetstream_failure, stuck), None)

    async def check(self) -> OutageError | None:
        """Ask JetStream once, and return any outage. A server that has run out of disk keeps its connections open."""
        if known := self.outage(lasting=2):
            return known
        try:
            if not self.client.is_connected:
                raise nats.errors.ConnectionReconnectingError
            await asyncio.wait_for(self.js.stream_info(Event.STREAM), 2)
        except (nats.errors.Error, TimeoutError) as error:
            return _jetstream_failure(error)
        return None

    async def retry_during_outage(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeat an idempotent call for as long as JetStream is unavailable, or until the outage timeout."""
        started = time.monotonic()
        key = object()
        try:
            while True:
                try:
                    with preserve_cancellation():
                        return await call()
                except Exception as error:
                    if not is_unavailable(error):
                        raise
                    self._failing_calls[key] = (started, error)
                    self.last_unavailable_at = time.monotonic()
                if self._outage_timeout is not None:
                    self._raise_if_refused_or_timed_out(self._outage_timeout)
                await asyncio.sleep(0.25)
        finally:
            self._failing_calls.pop(key, None)

    def _raise_if_refused_or_timed_out(self, timeout: float) -> None:
        if "permissions violation" in str(self.client.last_error):
            remedy = "Connect as a NATS user who may, in SEATRIAL_NATS_USER."
            raise FinalError("not_permitted", f"NATS refused: {self.client.last_error}", remedy)
        if outage := self.outage(timeout):
            raise outage

    async def last(self, kind: type[E], /, **tokens: object) -> Stored[E] | None:
        """Return the last event on a subject, with its sequence and headers."""
        return await self._read(kind, kind.at(**tokens))

    async def get(self, kind: type[E], /, **tokens: object) -> E | None:
        """Return the last event on a subject."""
        stored = await self.last(kind, **tokens)
        return stored.event if stored else None

    async def exists(self, kind: type[Event], /, **tokens: object) -> bool:
        """Return whether any message is on such a subject, readable or not."""
        try:
            return await self.last(kind, **tokens) is not None
        except ValidationError:
            return True

    async def at(self, kind: type[E], seq: int) -> E | None:
        """Return the event at a sequence of its stream."""
        data = await self.data_at(kind.STREAM, seq)
        return None if data is None else read_record(kind, data)

    async def data_at(self, stream: str, seq: int) -> bytes | None:
        message = await self.message_at(stream, seq)
        return message.data if message else None

    async def message_at(self, stream: str, seq: int) -> RawStreamMsg | None:
        try:
            return await self.retry_during_outage(lambda: self.js.get_msg(stream, seq))
        except NotFoundError:
            return None

    async def message_after(self, stream: str, subject: str | None, seq: int) -> RawStreamMsg | None:
        """Return the first message on a subject past a sequence, whatever it holds."""
        try:
            return await self.retry_during_outage(lambda: self.js.get_msg(stream, seq + 1, subject, next=True))
        except NotFoundError:
            return None

    async def end_of(self, stream: str) -> int:
        """Return the last sequence of a stream."""
        return (await self.retry_during_outage(lambda: self.js.stream_info(stream))).state.last_seq

    async def history(self, kind: type[E], /, after: int = 0, **tokens: object) -> AsyncIterator[Stored[E]]:
        """Yield the matching events stored past a sequence, oldest first.

        With a token left out, the server scans the stream: 0.7 s for 100,000 submissions, against 1 ms with all named.
        """
        while stored := await self._read(kind, kind.at(**tokens), from_seq=after + 1):
            after = stored.seq
            yield stored

    async def latest(self, kind: type[E]) -> list[E]:
        """Return the last event on each of a kind's subjects."""

        async def read() -> tuple[dict[str, E], int]:
            selection = ConsumerConfig(filter_subject=kind.at(), deliver_policy=DeliverPolicy.LAST_PER_SUBJECT)
            events = dict[str, E]()
            seq = 0
            async with aclosing(read_in_order(self.js, kind.STREAM, selection)) as batches:
                async for batch in batches:
                    events |= {entry.subject: read_record(kind, entry.data) for entry in batch.entries}
                    seq = batch.entries[-1].seq if batch.entries else seq
                    if batch.caught_up or not batch.entries:
                        break
            return events, seq

        try:
            events, seq = await self.retry_during_outage(read)
        except NotFoundError:
            return []
        # The consumer may be on a replica that is still catching up. These reads go to the leader.
        events |= {stored.event.subject: stored.event async for stored in self.history(kind, after=seq)}
        return list(events.values())

    async def update(
        self, kind: type[E], decide: Callable[[E | None], E | None], /, **tokens: object
    ) -> Stored[E] | None:
        """Read a subject, decide and append, and decide again if another writer came first.

        An append that timed out may have been stored, so `decide` must answer None to its own earlier answer.
        Returns what the subject ends with.
        """
        return await self.update_from(await self.last(kind, **tokens), decide)

    async def update_from(self, last: Stored[E] | None, decide: Callable[[E | None], E | None]) -> Stored[E] | None:
        """Like `update`, for a caller that has already read the subject. A stale `last` only costs a refused append."""
        while (event := decide(last.event if last else None)) is not None:
            headers = {**self._headers(event), _EXPECTED_SEQUENCE: str(last.seq if last else 0)}
            if seq := await self.retry_during_outage(partial(self._append, event, headers)):
                return Stored(event, seq, headers)
            last = await self._read(type(event), event.subject)
        return last

    async def put(self, event: Event) -> None:
        """Make the event the last on its subject, unless an equal one already is."""
        await self.update(type(event), lambda last: None if last == event else event, **vars(event))

    async def append_once(self, event: E) -> Stored[E]:
        """Store the event unless its subject has one already, and return the one that is stored."""
        stored: Stored[E] | None = await self.update_from(None, lambda last: None if last else event)
        assert stored is not None
        return stored

    async def append_if_newer(self, event: E, cause: Callable[[E], int]) -> None:
        """Store the event if its `cause` is greater than that of the subject's last, so that a repeat adds nothing."""
        await self.update(
            type(event), lambda last: None if last and cause(last) >= cause(event) else event, **vars(event)
        )

    async def publish_best_effort(self, event: Event) -> None:
        """Publish a log line or progress report, without waiting for an acknowledgement and without ever failing."""
        with suppress(nats.errors.Error), preserve_cancellation():
            await self.client.publish(event.subject, event.model_dump_json().encode(), headers=self._headers(event))

    async def send(self, subject: str, body: Mapping[str, object]) -> int:
        """Publish as an outside client does, until JetStream acknowledges, and return the sequence."""
        headers = {"Nats-Msg-Id": uuid.uuid4().hex, **tracing.carrier()}
        return (await self.retry_during_outage(partial(self.js.publish, subject, encode(body), headers=headers))).seq

    async def forget(self, event: Event) -> None:
        """Remove the event's subject from a stream that holds working state."""
        await self.retry_during_outage(lambda: self.js.purge_stream(event.STREAM, subject=event.subject))

    async def _read(self, kind: type[E], subject: str, from_seq: int | None = None) -> Stored[E] | None:
        """Return the last event on a subject, or the first at or after `from_seq`."""
        get = partial(self.js.get_msg, kind.STREAM, from_seq, subject, next=from_seq is not None)
        try:
            message = await self.retry_during_outage(get)
        except NotFoundError:
            return None
        return Stored(read_record(kind, message.data or b""), message.seq or 0, message.headers or {})

    async def _append(self, event: Event, headers: dict[str, str]) -> int | None:
        """Return the new sequence, or None if the subject has moved on, as it has for a repeat of a stored append."""
        try:
            return (await self.js.publish(event.subject, event.model_dump_json().encode(), headers=headers)).seq
        except APIError as error:
            if error.err_code not in _WRONG_LAST_SEQUENCE:
                raise
        return None

    def _headers(self, event: Event) -> dict[str, str]:
        return {
            "ce-specversion": "1.0",
            "ce-id": uuid.uuid4().hex,
            "ce-source": f"/seatrial/{self.source}",
            "ce-type": event.SUBJECT.split(".{")[0],
            "ce-time": now().isoformat(),
            "ce-datacontenttype": "application/json",
            "ce-formatversion": str(FORMAT_VERSION),
            **tracing.carrier(),
        }


def encode(body: Mapping[str, object]) -> bytes:
    """Encode JSON as UTF-8, which is shorter than escapes for most scripts. A lone surrogate stays an escape."""
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def is_outage(error: Exception) -> bool:
    """Return whether an error means that a dependency is down, and not that the handled message is at fault."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, APIError):
        return error.code != 400 or is_unavailable(error)
    refused = isinstance(error, nats.errors.MaxPayloadError | nats.errors.BadSubjectError)
    return isinstance(error, OutageError | nats.errors.Error) and not refused


def is_unavailable(error: Exception) -> bool:
    """Return whether an error means that JetStream is restarting or electing a leader."""
    return isinstance(error, UNAVAILABLE_ERRORS) or (
        isinstance(error, APIError) and error.err_code in _UNAVAILABLE_CODES
    )


def _jetstream_failure(error: Exception) -> OutageError:
    return OutageError(
        "bus_unreachable",
        f"NATS does not answer for Seatrial's streams ({str(error) or type(error).__name__}).",
        "Check that NATS and Seatrial's services run, and that NATS has room on its disk.",
    )


def _connection_failure(url: str, error: BaseException) -> OutageError:
    if _REFUSED in str(error):
        return OutageError(
            "bus_unreachable",
            f"The NATS server at {url} refuses these credentials.",
            "Use `nats_url` from its home's stack.json, or set SEATRIAL_NATS_USER and SEATRIAL_NATS_PASSWORD.",
        )
    return OutageError(
        "bus_unreachable",
        f"No NATS server answers at {url} ({str(error) or type(error).__name__}).",
        "Start the stack with `seatrial up`, or check SEATRIAL_NATS_URL and its credentials.",
    )
