"""A client of one predictor."""

import time
from dataclasses import dataclass
from typing import Literal, Self

import aiohttp
from pydantic import ValidationError

from seatrial_common.contract.predict import PredictRequest, PredictResponse

# What answers in a predictor's place while it is away: a proxy, or another model that now has its port.
_NOT_THE_MODEL = (404, 421, 502, 503, 504)


@dataclass(frozen=True)
class Exchange:
    """One request and what came of it."""

    seconds: float
    response: PredictResponse | None = None
    problem: Literal["timeout", "unreachable", "bad_reply"] | None = None
    detail: str = ""


class PredictClient:
    def __init__(self, endpoint: str, submission_id: str | None = None) -> None:
        self.endpoint = endpoint.rstrip("/")
        self._submission_id = submission_id
        # No limit on connections: the client must never be what a measurement finds.
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self._session.close()

    async def is_ready(self, timeout: float = 5) -> bool:
        try:
            async with self._session.get(f"{self.endpoint}/healthz", timeout=aiohttp.ClientTimeout(timeout)) as answer:
                return answer.status == 200
        except (aiohttp.ClientError, TimeoutError):
            return False

    async def predict(self, request: PredictRequest, timeout: float) -> Exchange:
        """A request that fails is timed too, so it is an answer here and not an exception."""
        addressed = request.model_copy(update={"submission_id": self._submission_id})
        started = time.perf_counter()
        try:
            async with self._session.post(
                f"{self.endpoint}/predict",
                json=addressed.model_dump(mode="json", exclude_unset=True, exclude_none=True),
                timeout=aiohttp.ClientTimeout(timeout),
            ) as answer:
                body = await answer.read()
        except TimeoutError:
            return Exchange(time.perf_counter() - started, None, "timeout", f"no reply within {timeout:g} s")
        except aiohttp.ClientError as error:
            return Exchange(time.perf_counter() - started, None, "unreachable", str(error) or type(error).__name__)
        seconds = time.perf_counter() - started
        if answer.status != 200:
            detail = f"HTTP {answer.status}: {body[:300].decode(errors='replace')}"
            return Exchange(seconds, None, "unreachable" if answer.status in _NOT_THE_MODEL else "bad_reply", detail)
        try:
            return Exchange(seconds, PredictResponse.model_validate_json(body))
        except ValidationError:
            return Exchange(seconds, None, "bad_reply", "the reply has no predictions")
