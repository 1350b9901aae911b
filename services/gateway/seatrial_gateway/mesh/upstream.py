"""One model, with its own timeout, connection budget and circuit breaker."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

import aiohttp
from prometheus_client import Counter
from yarl import URL

from seatrial_common.contract.events import HealthChanged
from seatrial_common.contract.openai import Serving
from seatrial_common.process.http import HttpError
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.inference import note
from seatrial_gateway.mesh.replicas import Replicas, conversation_of

CALLS = Counter("seatrial_mesh_calls", "Calls from the mesh to predictors.", ["result"])

_FAILURES_TO_OPEN = 5
_OPEN_SECONDS = 5
_CONNECT_SECONDS = 3
_PROBE_SECONDS = 3
_TOKENS_PER_TIMEOUT = 1024
"""A reply that may be longer gets more time."""


class UpstreamError(HttpError):
    """Another model might answer."""


class Upstream:
    """A failure may be of the request's making, so the breaker opens only if the predictor's own probe fails too."""

    def __init__(self, name: str, endpoint: str, timeout: float, budget: int, host: str | None = None) -> None:
        self.name = name
        self.endpoint = endpoint
        self._budget = budget
        self._base = str(URL(endpoint).with_host(host) if host else endpoint).rstrip("/")
        self.timeout = timeout
        self.serving = Serving()
        self.replicas: Replicas | None = None
        self._open = self._failures = 0
        self._next_trial: float | None = None
        """Set while the breaker is open."""
        self._probe: asyncio.Task[None] | None = None
        self.unhealthy = False
        self.asleep: HealthChanged | None = None
        """Set while a request must wake it."""

    @property
    def available(self) -> bool:
        return not self.unhealthy and self._open < self._budget and time.monotonic() >= (self._next_trial or 0)

    def set_health(self, *, unhealthy: bool) -> None:
        if self.unhealthy and not unhealthy:  # What failed was the predictor before this one.
            self._close_breaker()
        self.unhealthy = unhealthy

    @contextmanager
    def holding(self) -> Iterator[None]:
        """A request that waits for the model to wake counts as open."""
        self._refuse_if_full()
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1

    def malformed(self, what: str) -> UpstreamError:
        return UpstreamError(502, "bad_reply", f"{self.name} gave a malformed reply: {what}.")

    @asynccontextmanager
    async def call(
        self,
        session: aiohttp.ClientSession,
        path: str,
        body: bytes,
        reply_tokens: int = 0,
        asked: Mapping[str, Any] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields an answer with status 200. What goes wrong while it is read is a failure too.

        `asked` is the body as an object, by which a replica is chosen.
        """
        seconds = self.timeout * max(1, min(reply_tokens, self.serving.max_model_len or 0) / _TOKENS_PER_TIMEOUT)
        timeout = aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS, ceil_threshold=seconds + 1)
        trial = self._admit()
        self._open += 1
        try:
            post = partial(session.post, data=body, headers=tracing.carrier(), timeout=timeout, allow_redirects=False)
            async with AsyncExitStack() as held:
                answer = None
                if self.replicas and (replica := await self.replicas.choose(conversation_of(asked or {}))):
                    held.enter_context(self.replicas.using(replica))
                    with suppress(aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):  # It has just left.
                        answer = await held.enter_async_context(post(replica.with_path(URL(self._base + path).path)))
                answer = answer or await held.enter_async_context(post(self._base + path))
                if answer.status != 200:
                    raise await self._refusal(answer)
                note({"response.model": self.name})
                yield answer
        except (aiohttp.ClientError, TimeoutError, UpstreamError) as error:
            failure = self._typed(error, seconds)
            CALLS.labels(failure.code).inc()
            if failure.code != "overloaded":
                trial = None
                await self._count_failure(session)
            raise failure from None
        else:
            CALLS.labels("answered").inc()
            self._close_breaker()
        finally:
            self._open -= 1
            if trial is not None and self._next_trial == trial:  # It was refused or withdrawn, and so proved nothing.
                self._next_trial = time.monotonic()

    def _admit(self) -> float | None:
        """If this request is the breaker's trial, returns the time until which the others wait for it."""
        if self.unhealthy:
            raise UpstreamError(
                503, "unhealthy", f"{self.name} is not answering, and is being restored.", retry_after=10
            )
        self._refuse_if_full()
        if self._next_trial is not None:
            if time.monotonic() < self._next_trial:
                message = f"{self.name} failed its last {self._failures} requests."
                raise UpstreamError(503, "circuit_open", message, retry_after=_OPEN_SECONDS)
            self._next_trial = time.monotonic() + _OPEN_SECONDS
        return self._next_trial

    def _refuse_if_full(self) -> None:
        if self._open >= self._budget:
            raise UpstreamError(503, "overloaded", f"{self.name} has {self._budget} requests open.", retry_after=1)

    def _typed(self, error: Exception, seconds: float) -> UpstreamError:
        if isinstance(error, UpstreamError):
            return error
        if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError):
            return UpstreamError(504, "timeout", f"{self.name} gave no reply within {seconds:g} s.")
        return UpstreamError(502, "unreachable", f"The connection to {self.name} failed ({type(error).__name__}).")

    async def _count_failure(self, session: aiohttp.ClientSession) -> None:
        self._failures += 1
        if self._failures >= _FAILURES_TO_OPEN:
            if self._probe is None or self._probe.done():
                self._probe = asyncio.create_task(self._open_breaker_unless_it_generates(session))
            await asyncio.shield(self._probe)

    async def _open_breaker_unless_it_generates(self, session: aiohttp.ClientSession) -> None:
        with suppress(aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
            async with session.get(f"{self._base}/healthz", timeout=aiohttp.ClientTimeout(_PROBE_SECONDS)) as answer:
                if (said := await answer.json())["generates"] and said["submission_id"] == self.name:
                    return self._close_breaker()
        if self._failures >= _FAILURES_TO_OPEN:  # Unless a request has succeeded meanwhile.
            self._next_trial = time.monotonic() + _OPEN_SECONDS
        return None

    def _close_breaker(self) -> None:
        self._failures = 0
        self._next_trial = None

    async def _refusal(self, answer: aiohttp.ClientResponse) -> HttpError:
        try:
            error = (await answer.json(content_type=None))["error"]
            code = str(error["code"])
            message = str(error["message"])
        except (ValueError, LookupError, TypeError):
            return self.malformed(f"HTTP {answer.status}")
        if answer.status in (400, 413):
            return HttpError(answer.status, code, message)
        if answer.status == 503:
            return UpstreamError(503, code, f"{self.name}: {message}", retry_after=1)
        return UpstreamError(502, "model_failed", f"{self.name} answered HTTP {answer.status}: {message}")
