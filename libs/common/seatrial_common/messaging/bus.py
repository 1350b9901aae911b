"""Typed reads and compare-and-set appends on JetStream."""

import asyncio
import copy
import json
import logging
import math
import ssl
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import nats
import nats.errors
import structlog
from nats.aio.client import Client
from nats.js.api import DeliverPolicy, RawStreamMsg
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError, ServiceUnavailableError
from pydantic import ValidationError
from pydantic_core import to_json

from seatrial_common.contract.base import FORMAT_VERSION, E, Event, now
from seatrial_common.errors import FinalError, OutageError
from seatrial_common.messaging.cancellation import preserve_cancellation
from seatrial_common.messaging.client import TolerantClient
from seatrial_common.messaging.inbox import InterruptedReadError, read_in_order, reader_config
from seatrial_common.messaging.stored import Stored, stored_from
from seatrial_common.messaging.tokens import unique_token
from seatrial_common.records.converters import read_record
from seatrial_common.settings import BusSettings
from seatrial_common.storage.disk import full_disk
from seatrial_common.telemetry import tracing

log = structlog.get_logger()
T = TypeVar("T")

_ANSWER_SECONDS = 5
_EXPECTED = "Nats-Expected-Last-Subject-Sequence"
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
_REGROUPING = (10005, 10009, 10040, 10118, 10119)
"""JetStream's codes for the same, which come with other statuses: no peers, no leader, a stream or consumer offline."""
_ELECTION_SECONDS = 15
"""An election takes 4 to 6 s, and a call that it swallows 5 s more. What has failed for longer is an outage."""

# The way in which nats-py starts TLS makes asyncio warn whenever such a connection closes.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received() has no effect" not in str(record.msg))


class Bus:
    def __init__(self, client: Client, source: str, patience: float | None, home: Path | None = None) -> None:
        """`home` is the folder in which the server may keep its streams."""
        self.client = client
        self.js = client.jetstream()
        self.source = source
        self._patience = patience
        self._home = home
        self._failing: dict[object, tuple[float, Exception]] = {}
        """When each call that is being repeated began, and what it last met."""
        self.troubled_at = -math.inf
        """When a call last found JetStream away, on the monotonic clock."""
        self._remembered: dict[tuple[int, int], Event] = {}

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, settings: BusSettings, source: str, patience: float | None = None, first_patience: float | None = None
    ) -> AsyncIterator[Self]:
        """How many seconds a call, and the first connection, wait for an absent server. Services wait for ever."""
        client = TolerantClient()

        async def on_error(error: Exception) -> None:
            if patience is None:
                log.warning("NATS connection trouble", error=str(error) or type(error).__name__)

        try:
            async with asyncio.timeout(first_patience or patience):
                await client.connect(
                    [url.strip() for url in settings.nats_url.split(",")],
                    name=source,
                    user=settings.nats_user,
                    password=settings.nats_password.get_secret_value() if settings.nats_password else None,
                    tls=ssl.create_default_context(cafile=settings.nats_ca_file) if settings.nats_ca_file else None,
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=1,
                    ping_interval=10,
                    error_cb=on_error,
                )
        except (OSError, nats.errors.Error) as error:
            raise _away(f"at {settings.nats_url}", client.last_error or error) from None
        try:
            on_this_machine = client.connected_url and client.connected_url.hostname in ("127.0.0.1", "localhost")
            yield cls(client, source, patience, settings.home if on_this_machine else None)
        finally:
            with suppress(OSError, nats.errors.Error):
                await client.close()

    def for_requests(self) -> Self:
        """The same connection, for calls that someone waits for: they outlast an election, then say what is wrong."""
        bus = copy.copy(self)
        bus._patience = _ELECTION_SECONDS
        return bus

    def outage(self, lasting: float = _ELECTION_SECONDS) -> OutageError | None:
        """What is known to be wrong, without asking: a full disk, or what a call has met for that many seconds."""
        if self._home and (full := full_disk(self._home)):
            return full
        stuck = (error for since, error in self._failing.values() if time.monotonic() - since > lasting)
        return next(map(_not_storing, stuck), None)

    async def check(self) -> OutageError | None:
        """The same, after asking JetStream once. A server that has run out of disk keeps its connections open."""
        if known := self.outage(lasting=2):
            return known
        try:
            if not self.client.is_connected:
                raise nats.errors.ConnectionReconnectingError
            await asyncio.wait_for(self.js.stream_info(Event.STREAM), 2)
        except (nats.errors.Error, TimeoutError) as error:
            return _not_storing(error)
        return None

    async def retry_during_outage(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeats an idempotent call for as long as JetStream is away."""
        started = time.monotonic()
        key = object()
        try:
            while True:
                try:
                    with preserve_cancellation():
                        return await call()
                except Exception as error:
                    if not _is_away(error):
                        raise
                    self._failing[key] = (started, error)
                    self.troubled_at = time.monotonic()
                if self._patience is not None:
                    self._give_up_if_hopeless(self._patience)
                await asyncio.sleep(0.25)
        finally:
            self._failing.pop(key, None)

    def _give_up_if_hopeless(self, patience: float) -> None:
        if "permissions violation" in str(self.client.last_error):
            remedy = "Connect as a NATS user who may, in SEATRIAL_NATS_USER."
            raise FinalError("not_permitted", f"NATS refused: {self.client.last_error}", remedy)
        if outage := self.outage(patience):
            raise outage

    async def last(self, kind: type[E], /, **tokens: object) -> Stored[E] | None:
        return await self._read(kind, last_by_subj=kind.at(**tokens))

    async def get(self, kind: type[E], /, **tokens: object) -> E | None:
        stored = await self.last(kind, **tokens)
        return stored.event if stored else None

    async def exists(self, kind: type[Event], /, **tokens: object) -> bool:
        """Whether any message is on such a subject, readable or not."""
        try:
            return await self.last(kind, **tokens) is not None
        except ValidationError:
            return True

    async def at(self, kind: type[E], seq: int) -> E | None:
        data = await self.data_at(kind.STREAM, seq)
        return None if data is None else read_record(kind, data)

    async def remembered_at(self, kind: type[E], seq: int) -> E | None:
        """The same for the few events that are read again and again. A new connection may find another stream."""
        key = self.client.stats["reconnects"], seq
        if key not in self._remembered and (event := await self.at(kind, seq)):
            self._remembered[key] = event
        return known if isinstance(known := self._remembered.get(key), kind) else None

    async def data_at(self, stream: str, seq: int) -> bytes | None:
        message = await self.message_at(stream, seq)
        return message.data if message else None

    async def message_at(self, stream: str, seq: int) -> RawStreamMsg | None:
        try:
            return await self.retry_during_outage(lambda: self.js.get_msg(stream, seq))
        except NotFoundError:
            return None

    async def end_of(self, stream: str) -> int:
        """Its last sequence."""
        return (await self.retry_during_outage(lambda: self.js.stream_info(stream))).state.last_seq

    async def history(self, kind: type[E], /, after: int = 0, **tokens: object) -> AsyncIterator[Stored[E]]:
        """The matching events stored past a sequence, oldest first.

        With a token left out, the server scans the stream: 0.7 s for 100,000 submissions, against 1 ms with all named.
        """
        while stored := await self._read(kind, seq=after + 1, next_by_subj=kind.at(**tokens)):
            after = stored.seq
            yield stored

    async def latest(self, kind: type[E]) -> list[E]:
        """The last event on each of a kind's subjects."""

        async def read() -> tuple[dict[str, E], int]:
            config = reader_config(kind.at(), deliver_policy=DeliverPolicy.LAST_PER_SUBJECT)
            info = await self.js.add_consumer(kind.STREAM, config)
            events = dict[str, E]()
            seq = 0
            if info.num_pending:
                async with aclosing(read_in_order(self.client, kind.STREAM, info.name)) as batches:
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
        """Reads a subject, decides and appends, and decides again if another writer came first.

        An append that timed out may have been stored, so `decide` must answer None to its own earlier answer.
        Returns what the subject ends with.
        """
        return await self.update_from(await self.last(kind, **tokens), decide)

    async def update_from(self, last: Stored[E] | None, decide: Callable[[E | None], E | None]) -> Stored[E] | None:
        """The same for a caller that knows what the subject ends with. A wrong belief costs a refused append."""
        while (event := decide(last.event if last else None)) is not None:
            headers = {**self._headers(event), _EXPECTED: str(last.seq if last else 0)}
            if seq := await self.retry_during_outage(partial(self._append, event, headers)):
                return Stored(event, seq, headers)
            last = await self._read(type(event), last_by_subj=event.subject)
        return last

    async def put(self, event: Event) -> None:
        """Makes it the last on its subject, unless an equal one is."""
        await self.update(type(event), lambda last: None if last == event else event, **vars(event))

    async def append_once(self, event: E) -> Stored[E]:
        """Stores the event unless its subject has one already. Returns the one that counts."""
        stored: Stored[E] | None = await self.update_from(None, lambda last: None if last else event)
        assert stored is not None
        return stored

    async def append_if_newer(self, event: E, cause: Callable[[E], int]) -> None:
        """For a subject whose events each come of a later cause, so that a repeat of an old cause adds nothing."""
        await self.update(
            type(event), lambda last: None if last and cause(last) >= cause(event) else event, **vars(event)
        )

    async def tell(self, event: Event) -> None:
        """Publishes a log line or progress: worth no wait, and no failure."""
        with suppress(nats.errors.Error), preserve_cancellation():
            await self.client.publish(event.subject, event.model_dump_json().encode(), headers=self._headers(event))

    async def send(self, subject: str, body: Mapping[str, object]) -> int:
        """Publishes as an outside client does, until JetStream acknowledges. Returns the sequence."""
        headers = {"Nats-Msg-Id": uuid.uuid4().hex, **tracing.carrier()}
        return (await self.retry_during_outage(partial(self.js.publish, subject, encode(body), headers=headers))).seq

    async def forget(self, event: Event) -> None:
        """Removes the event's subject from a stream that holds working state."""
        await self.retry_during_outage(lambda: self.js.purge_stream(event.STREAM, subject=event.subject))

    async def forget_up_to(self, stored: Stored[E]) -> None:
        """The same, except for whatever has been appended there since."""
        event = stored.event
        await self.retry_during_outage(lambda: self.js.purge_stream(event.STREAM, stored.seq + 1, event.subject))

    async def _read(self, kind: type[E], **query: object) -> Stored[E] | None:
        async def ask() -> Stored[E] | None:
            answer = await self.client.request(f"$JS.API.STREAM.MSG.GET.{kind.STREAM}", to_json(query), _ANSWER_SECONDS)
            return stored_from(kind, answer.data)

        return await self.retry_during_outage(ask)

    async def _append(self, event: Event, headers: dict[str, str]) -> int | None:
        """None if the subject has moved on. A repeat of an append that was stored is refused in the same way."""
        try:
            return (await self.js.publish(event.subject, event.model_dump_json().encode(), headers=headers)).seq
        except APIError as error:
            if error.err_code not in _WRONG_LAST_SEQUENCE:
                raise
        return None

    def _headers(self, event: Event) -> dict[str, str]:
        return {
            "ce-specversion": "1.0",
            "ce-id": unique_token(),
            "ce-source": f"/seatrial/{self.source}",
            "ce-type": event.SUBJECT.split(".{")[0],
            "ce-time": now().isoformat(),
            "ce-datacontenttype": "application/json",
            "ce-formatversion": str(FORMAT_VERSION),
            **tracing.carrier(),
        }


def encode(body: Mapping[str, object]) -> bytes:
    """UTF-8, in which a Chinese character takes three bytes and not six. Half a surrogate pair stays an escape."""
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def is_outage(error: Exception) -> bool:
    """Whether it says that something is away, and nothing of the message that was being handled."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, APIError):
        return error.code != 400 or _is_away(error)
    refused = isinstance(error, nats.errors.MaxPayloadError | nats.errors.BadSubjectError)
    return isinstance(error, OutageError | nats.errors.Error) and not refused


def _is_away(error: Exception) -> bool:
    return isinstance(error, UNAVAILABLE_ERRORS) or (isinstance(error, APIError) and error.err_code in _REGROUPING)


def _not_storing(error: Exception) -> OutageError:
    return OutageError(
        "bus_unreachable",
        f"NATS does not answer for Seatrial's streams ({str(error) or type(error).__name__}).",
        "Check that NATS and Seatrial's services run, and that NATS has room on its disk.",
    )


def _away(where: str, error: BaseException) -> OutageError:
    return OutageError(
        "bus_unreachable",
        f"No NATS server answers {where} ({str(error) or type(error).__name__}).",
        "Start the stack with `seatrial up`, or check SEATRIAL_NATS_URL and its credentials.",
    )
