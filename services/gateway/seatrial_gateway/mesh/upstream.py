"""Calls one model's predictor, within that model's own timeout, connection limit and circuit breaker."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, Protocol

import aiohttp
from prometheus_client import Counter
from pydantic_core import to_json
from yarl import URL

from seatrial_common.contract.events import HealthChanged
from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.openai import Serving
from seatrial_common.contract.predict import bearer
from seatrial_common.contract.providers import RATE_LIMITED
from seatrial_common.process.http import HttpError
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.inference import note
from seatrial_gateway.mesh.replicas import Replicas, conversation_of

CALLS = Counter("seatrial_mesh_calls", "Calls from the mesh to predictors.", ["result"])
_ANSWERED = CALLS.labels("answered")

_FAILURES_TO_OPEN = 5
_OPEN_SECONDS = 5
_CONNECT_SECONDS = 3
_PROBE_SECONDS = 3
_TOKENS_PER_TIMEOUT = 1024
"""A reply that may be longer gets more time."""


class UpstreamError(HttpError):
    """A model has failed to answer a request that another model might answer."""


class _Body(Protocol):
    def iter_any(self) -> AsyncIterator[bytes]: ...


class UpstreamResponse(Protocol):
    """What is read of a model's response."""

    @property
    def content_type(self) -> str: ...

    @property
    def headers(self) -> Mapping[str, str]: ...

    @property
    def content(self) -> _Body: ...


async def read_at_most(response: UpstreamResponse, limit: int) -> bytes:
    """Read a whole body. Raise ValueError as soon as it has more than `limit` bytes."""
    data = bytearray()
    async for chunk in response.content.iter_any():
        data += chunk
        if len(data) > limit:
            raise ValueError
    return bytes(data)


class Upstream:
    """The gateway's connection to one model.

    A request may cause its own failure, so the circuit breaker opens only if the predictor's health check fails too.
    """

    def __init__(self, name: str, endpoint: str, timeout: float, max_open: int, host: str | None = None) -> None:
        self.name = name
        self.endpoint = endpoint
        self._max_open = max_open
        self._base = str(URL(endpoint).with_host(host) if host else endpoint).rstrip("/")
        self.timeout = timeout
        self.token: str | None = None
        """The bearer token that the predictor demands."""
        self.provider: str | None = None
        """Set for a hosted model."""
        self.serving = Serving()
        self.generation_params = GenerationParams()
        self.system_prompt: str | None = None
        self.replicas: Replicas | None = None
        self._open = self._failures = 0
        self._next_trial: float | None = None
        """When the next test request may pass. Set only while the circuit breaker is open."""
        self._probe: asyncio.Task[None] | None = None
        self.unhealthy = False
        self.asleep: HealthChanged | None = None
        """Set while a request must wake it."""

    @property
    def available(self) -> bool:
        return not self.unhealthy and self._open < self._max_open and time.monotonic() >= (self._next_trial or 0)

    @property
    def is_in_service(self) -> bool:
        return not self.unhealthy

    @property
    def context(self) -> int | None:
        """The most tokens that a prompt and its reply are taken to have together."""
        return self.serving.max_model_len

    def cost_of(self, prompt_tokens: int, completion_tokens: int) -> float:
        """Return what a request costs by itself. The time of a server of ours is shared out later, and is not here."""
        return 0

    def set_health(self, *, unhealthy: bool) -> None:
        if self.unhealthy and not unhealthy:  # What failed was the predictor before this one.
            self._close_breaker()
        self.unhealthy = unhealthy

    @contextmanager
    def counted_as_open(self) -> Iterator[None]:
        """Count a request as open while it waits for the model to wake."""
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
        self, session: aiohttp.ClientSession, path: str, body: Mapping[str, Any], reply_tokens: int = 0
    ) -> AsyncIterator[UpstreamResponse]:
        """Post a request, and yield the response if its status is 200.

        An error while the caller reads the response counts as the model's failure too. `reply_tokens` is the most that
        the reply may have, and lengthens the timeout.
        """
        seconds = self._seconds_for(reply_tokens)
        trial = self._admit()
        self._open += 1
        try:
            async with self._post(session, path, body, seconds) as response:
                note({"response.model": self.name})
                yield response
        except (aiohttp.ClientError, TimeoutError, UpstreamError) as error:
            failure = self._as_upstream_error(error, seconds)
            CALLS.labels(failure.code).inc()
            if failure.code not in ("overloaded", RATE_LIMITED):
                trial = None
                await self._count_failure(session)
            raise failure from None
        else:
            _ANSWERED.inc()
            self._close_breaker()
        finally:
            self._open -= 1
            if trial is not None and self._next_trial == trial:  # It was refused or withdrawn, and so proved nothing.
                self._next_trial = time.monotonic()

    def _seconds_for(self, reply_tokens: int) -> float:
        return self.timeout * max(1, min(reply_tokens, self.serving.max_model_len or 0) / _TOKENS_PER_TIMEOUT)

    @asynccontextmanager
    async def _post(
        self, session: aiohttp.ClientSession, path: str, body: Mapping[str, Any], seconds: float
    ) -> AsyncIterator[UpstreamResponse]:
        timeout = aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS, ceil_threshold=seconds + 1)
        headers = {**tracing.carrier(), **bearer(self.token)}
        post = partial(session.post, data=to_json(body), headers=headers, timeout=timeout, allow_redirects=False)
        url = self._base + path
        if self.replicas and (replica := await self.replicas.choose(conversation_of(body))):
            with self.replicas.using(replica):
                try:
                    response = await post(replica.with_path(URL(url).path))
                except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
                    pass  # It has just left.
                else:
                    async with response:
                        if not await self._is_not_a_ready_replica(response):
                            yield await self._require_ok(response)
                            return
            self.replicas.avoid(replica)
        async with post(url) as response:
            yield await self._require_ok(response)

    async def _require_ok(self, response: aiohttp.ClientResponse) -> aiohttp.ClientResponse:
        if response.status != 200:
            raise await self._error_from(response)
        return response

    async def _is_not_a_ready_replica(self, response: aiohttp.ClientResponse) -> bool:
        """Return whether the answer is from another pod that now has the address, or from a replica that restarts."""
        return response.status in (401, 404) or (
            response.status == 503 and (await self._error_from(response)).code == "loading"
        )

    def _admit(self) -> float | None:
        """Raise if the model takes no request now.

        While the breaker is open one test request passes. For that one, return the time until which the others wait.
        """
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
        if self._open >= self._max_open:
            raise UpstreamError(503, "overloaded", f"{self.name} has {self._max_open} requests open.", retry_after=1)

    def _as_upstream_error(self, error: Exception, seconds: float) -> UpstreamError:
        if isinstance(error, UpstreamError):
            return error
        if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError):
            return UpstreamError(504, "timeout", f"{self.name} gave no reply within {seconds:g} s.")
        return UpstreamError(502, "unreachable", f"The connection to {self.name} failed ({type(error).__name__}).")

    async def _count_failure(self, session: aiohttp.ClientSession) -> None:
        self._failures += 1
        if self._failures >= _FAILURES_TO_OPEN:
            if self._probe is None or self._probe.done():
                self._probe = asyncio.create_task(self._open_breaker_if_unhealthy(session))
            await asyncio.shield(self._probe)

    async def _open_breaker_if_unhealthy(self, session: aiohttp.ClientSession) -> None:
        if await self._passes_health_check(session):
            self._close_breaker()
        elif self._failures >= _FAILURES_TO_OPEN:  # Unless a request has succeeded meanwhile.
            self._next_trial = time.monotonic() + _OPEN_SECONDS

    async def _passes_health_check(self, session: aiohttp.ClientSession) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
            timeout = aiohttp.ClientTimeout(_PROBE_SECONDS)
            async with session.get(f"{self._base}/healthz", headers=bearer(self.token), timeout=timeout) as response:
                return bool((health := await response.json())["generates"] and health["submission_id"] == self.name)
        return False

    def _close_breaker(self) -> None:
        self._failures = 0
        self._next_trial = None

    async def _error_from(self, response: aiohttp.ClientResponse) -> HttpError:
        try:
            error = (await response.json(content_type=None))["error"]
            code = str(error["code"])
            message = str(error["message"])
        except (ValueError, LookupError, TypeError):
            return self.malformed(f"HTTP {response.status}")
        if response.status in (400, 413):
            return HttpError(response.status, code, message)
        if response.status == 503:
            return UpstreamError(503, code, f"{self.name}: {message}", retry_after=1)
        return UpstreamError(502, "model_failed", f"{self.name} answered HTTP {response.status}: {message}")
