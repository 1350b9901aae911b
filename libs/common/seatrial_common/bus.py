"""Typed reads and compare-and-set appends on JetStream."""

import asyncio
import json
import logging
import secrets
import ssl
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Self, TypeVar

import nats
import nats.errors
import structlog
from nats.aio.client import Client
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError, ServiceUnavailableError
from pydantic_core import to_json

from seatrial_common import tracing
from seatrial_common.cancellation import keeping_cancellation
from seatrial_common.contract.base import FORMAT_VERSION, E, Event, now
from seatrial_common.errors import FinalError, OutageError
from seatrial_common.settings import BusSettings
from seatrial_common.stored import Stored, stored_from

log = structlog.get_logger()
T = TypeVar("T")

_ANSWER_SECONDS = 5
_EXPECTED = "Nats-Expected-Last-Subject-Sequence"
_WRONG_LAST_SEQUENCE = (10071, 10164)
AWAY = (
    TimeoutError,
    nats.errors.NoRespondersError,
    nats.errors.OutboundBufferLimitError,
    NoStreamResponseError,
    ServiceUnavailableError,
)
"""What nats-py raises while a server restarts or a stream elects its leader."""

# The way in which nats-py starts TLS makes asyncio warn whenever such a connection closes.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received() has no effect" not in str(record.msg))


class Bus:
    def __init__(self, client: Client, source: str, patience: float | None) -> None:
        self.client = client
        self.js = client.jetstream()
        self.source = source
        self._patience = patience

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, settings: BusSettings, source: str, patience: float | None = None, first_patience: float | None = None
    ) -> AsyncIterator[Self]:
        """How many seconds a call, and the first connection, wait for an absent server. Services wait for ever."""
        client = Client()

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
            yield cls(client, source, patience)
        finally:
            with suppress(OSError, nats.errors.Error):
                await client.close()

    async def patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeats an idempotent call for as long as JetStream is away."""
        started = time.monotonic()
        while True:
            try:
                with keeping_cancellation():
                    return await call()
            except AWAY as error:
                if self._patience is not None and "permissions violation" in str(self.client.last_error):
                    remedy = "Connect as a NATS user who may, in SEATRIAL_NATS_USER."
                    raise FinalError("not_permitted", f"NATS refused: {self.client.last_error}", remedy) from None
                if self._patience is not None and time.monotonic() - started > self._patience:
                    raise _away("with Seatrial's streams", error) from None
                await asyncio.sleep(0.25)

    async def last(self, kind: type[E], /, **tokens: object) -> Stored[E] | None:
        return await self._read(kind, last_by_subj=kind.at(**tokens))

    async def get(self, kind: type[E], /, **tokens: object) -> E | None:
        stored = await self.last(kind, **tokens)
        return stored.event if stored else None

    async def at(self, kind: type[E], seq: int) -> E | None:
        data = await self.data_at(kind.STREAM, seq)
        return None if data is None else kind.model_validate_json(data)

    async def data_at(self, stream: str, seq: int) -> bytes | None:
        try:
            return (await self.patiently(lambda: self.js.get_msg(stream, seq))).data
        except NotFoundError:
            return None

    async def end_of(self, stream: str) -> int:
        """Its last sequence."""
        return (await self.patiently(lambda: self.js.stream_info(stream))).state.last_seq

    async def history(self, kind: type[E], /, after: int = 0, **tokens: object) -> AsyncIterator[Stored[E]]:
        """The matching events stored past a sequence, oldest first.

        With a token left out, the server scans the stream: 0.7 s for 100,000 submissions, against 1 ms with all named.
        """
        while stored := await self._read(kind, seq=after + 1, next_by_subj=kind.at(**tokens)):
            after = stored.seq
            yield stored

    async def latest(self, kind: type[E]) -> list[E]:
        """The last event on each of a kind's subjects."""
        config = ConsumerConfig(
            name=uuid.uuid4().hex,
            filter_subject=kind.at(),
            deliver_policy=DeliverPolicy.LAST_PER_SUBJECT,
            ack_policy=AckPolicy.NONE,
            inactive_threshold=10,
            mem_storage=True,
            num_replicas=1,
        )
        try:
            info = await self.patiently(lambda: self.js.add_consumer(kind.STREAM, config))
        except NotFoundError:
            return []
        subscription = await self.js.pull_subscribe_bind(info.name, kind.STREAM)
        events: dict[str, E] = {}
        left = info.num_pending
        while left:
            for message in await subscription.fetch(min(left, 1000)):
                events[message.subject] = kind.model_validate_json(message.data)
                left = message.metadata.num_pending
        await subscription.unsubscribe()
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
            if seq := await self.patiently(partial(self._append, event, headers)):
                return Stored(event, seq, headers)
            last = await self._read(type(event), last_by_subj=event.subject)
        return last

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
        with suppress(nats.errors.Error), keeping_cancellation():
            await self.client.publish(event.subject, event.model_dump_json().encode(), headers=self._headers(event))

    async def send(self, subject: str, body: Mapping[str, object]) -> int:
        """Publishes as an outside client does, until JetStream acknowledges. Returns the sequence."""
        headers = {"Nats-Msg-Id": uuid.uuid4().hex, **tracing.carrier()}
        return (await self.patiently(lambda: self.js.publish(subject, json.dumps(body).encode(), headers=headers))).seq

    async def _read(self, kind: type[E], **query: object) -> Stored[E] | None:
        async def ask() -> Stored[E] | None:
            answer = await self.client.request(f"$JS.API.STREAM.MSG.GET.{kind.STREAM}", to_json(query), _ANSWER_SECONDS)
            return stored_from(kind, answer.data)

        return await self.patiently(ask)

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
            "ce-id": secrets.token_hex(16),
            "ce-source": f"/seatrial/{self.source}",
            "ce-type": event.SUBJECT.split(".{")[0],
            "ce-time": now().isoformat(),
            "ce-datacontenttype": "application/json",
            "ce-formatversion": str(FORMAT_VERSION),
            **tracing.carrier(),
        }


def _away(where: str, error: BaseException) -> OutageError:
    return OutageError(
        "bus_unreachable",
        f"No NATS server answers {where} ({str(error) or type(error).__name__}).",
        "Start the stack with `seatrial up`, or check SEATRIAL_NATS_URL and its credentials.",
    )
