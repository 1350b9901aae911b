"""One model, with its own timeout, connection budget and circuit breaker."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from prometheus_client import Counter
from yarl import URL

from seatrial_common.http import Refusal

CALLS = Counter("seatrial_mesh_calls", "Calls from the mesh to predictors.", ["result"])

_FAILURES_TO_OPEN = 5
_OPEN_SECONDS = 5
_CONNECT_SECONDS = 3


class Unanswered(Refusal):
    """Another model might answer."""


class Upstream:
    def __init__(self, name: str, endpoint: str, timeout: float, budget: int, host: str | None = None) -> None:
        self.name, self.endpoint, self._budget = name, endpoint, budget
        self._base = str(URL(endpoint).with_host(host) if host else endpoint).rstrip("/")
        self._timeout = aiohttp.ClientTimeout(timeout, sock_connect=_CONNECT_SECONDS, ceil_threshold=timeout + 1)
        self._open = self._failures = 0
        self._closed_until = 0.0

    @property
    def available(self) -> bool:
        return self._open < self._budget and time.monotonic() >= self._closed_until

    def malformed(self, what: str) -> Unanswered:
        return Unanswered(502, "bad_reply", f"{self.name} gave a malformed reply: {what}.")

    @asynccontextmanager
    async def call(
        self, session: aiohttp.ClientSession, path: str, body: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields an answer with status 200. What goes wrong while it is read counts against the model too."""
        self._admit()
        self._open += 1
        try:
            async with session.post(
                self._base + path, data=body, timeout=self._timeout, allow_redirects=False
            ) as answer:
                if answer.status != 200:
                    raise await self._refusal(answer)
                yield answer
        except (aiohttp.ClientError, TimeoutError, Unanswered) as error:
            raise self._failed(error) from None
        else:
            CALLS.labels("answered").inc()
            self._failures, self._closed_until = 0, 0
        finally:
            self._open -= 1

    def _admit(self) -> None:
        if self._open >= self._budget:
            raise Unanswered(503, "overloaded", f"{self.name} has {self._budget} requests open.", retry_after=1)
        if time.monotonic() < self._closed_until:
            message = f"{self.name} failed its last {self._failures} requests."
            raise Unanswered(503, "circuit_open", message, retry_after=_OPEN_SECONDS)
        if self._failures >= _FAILURES_TO_OPEN:  # This one is the trial, and the others wait for it.
            self._closed_until = time.monotonic() + _OPEN_SECONDS

    def _failed(self, error: Exception) -> Unanswered:
        if isinstance(error, Unanswered):
            failure = error
        elif isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ConnectionTimeoutError):
            failure = Unanswered(504, "timeout", f"{self.name} gave no reply within {self._timeout.total:g} s.")
        else:
            failure = Unanswered(502, "unreachable", f"The connection to {self.name} failed ({type(error).__name__}).")
        CALLS.labels(failure.code).inc()
        self._failures += failure.code != "overloaded"
        if self._failures >= _FAILURES_TO_OPEN:
            self._closed_until = time.monotonic() + _OPEN_SECONDS
        return failure

    async def _refusal(self, answer: aiohttp.ClientResponse) -> Refusal:
        try:
            error = (await answer.json(content_type=None))["error"]
            code, message = str(error["code"]), str(error["message"])
        except (ValueError, LookupError, TypeError):
            return self.malformed(f"HTTP {answer.status}")
        if answer.status in (400, 413):
            return Refusal(answer.status, code, message)
        if answer.status == 503:
            return Unanswered(503, code, f"{self.name}: {message}", retry_after=1)
        return Unanswered(502, "model_failed", f"{self.name} answered HTTP {answer.status}: {message}")
