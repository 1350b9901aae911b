"""An HTTP client of one predictor, which times each request."""

import asyncio
import re
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import aiohttp
from pydantic_core import from_json

from seatrial_common.contract.api import Error, Fault
from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.openai import Serving
from seatrial_common.contract.predict import PredictRequest, PredictResponse, bearer
from seatrial_common.contract.providers import PAYER_HEADER, RATE_LIMITED
from seatrial_common.errors import NotReadyError, PlatformError

# The statuses of whatever answers in a predictor's place: a proxy, or another model that now has its port.
_UNREACHABLE_STATUSES = (401, 404, 408, 421, 429, 502, 503, 504)
_MAX_RATE_LIMIT_WAIT = 30


@dataclass(frozen=True)
class Exchange:
    """The result of one request: how long it took, and either its response or what went wrong."""

    seconds: float
    response: PredictResponse | None = None
    problem: Literal["timeout", "unreachable", "bad_reply"] | None = None
    detail: str = ""
    thought: bool = False
    """The model wrote some reasoning, which is not in the response."""
    began_in_thought: bool = False
    """The prompt opened a thought, so the reply had only its closing mark."""
    cut_off: bool = False
    """The reply reached its limit of tokens."""
    status: int | None = None
    """The HTTP status, if the server answered with something other than a valid reply."""
    error: Fault | None = None
    """The server's error, if it has the form of ours."""
    retry_after: int = 1


class SupportsPredict(Protocol):
    """Anything that load can be sent to."""

    async def predict(self, request: PredictRequest, timeout: float) -> Exchange: ...


class PredictClient:
    """Sends requests to a predictor's `/predict` route. Use it as a context manager."""

    HEALTH = "/healthz"
    PATH = "/predict"
    truncates = True
    """Whether the server truncates a prompt to `max_input_tokens`."""

    def __init__(self, endpoint: str, submission_id: str | None = None, api_key: str | None = None) -> None:
        self.endpoint = endpoint.rstrip("/")
        self.model = submission_id
        self.api_key = api_key
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),  # A limit here would be measured as the server's.
            headers=bearer(api_key),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self._session.close()

    def charge_to(self, payer: str | None) -> None:
        """Name the key that pays for a stage's requests to a hosted model, in place of the model's owner."""
        self._session.headers[PAYER_HEADER] = payer or ""

    async def health(self, timeout: float = 5) -> dict[str, Any]:
        """Return the health route's JSON, with `ok` added. It is empty if nothing answers."""
        try:
            async with self._session.get(self.endpoint + self.HEALTH, timeout=aiohttp.ClientTimeout(timeout)) as answer:
                body = await answer.json() if answer.content_type == "application/json" else {}
                return {**(body if isinstance(body, dict) else {}), "ok": answer.status == 200}
        except (aiohttp.ClientError, TimeoutError, ValueError):
            return {}

    async def serving(self) -> Serving:
        """Return what the predictor says of its model: its context length and its prompt formats."""
        try:
            async with self._session.get(f"{self.endpoint}/v1/models", timeout=aiohttp.ClientTimeout(60)) as answer:
                body = await answer.json()
            if answer.status == 401:
                raise PlatformError("not_permitted", body["error"]["message"], body["error"]["remedy"])
            return Serving.model_validate(body["data"][0])
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
            raise unreachable(f"/v1/models: {str(error) or type(error).__name__}") from None

    async def is_ready(self, timeout: float = 5) -> bool:
        return bool((await self.health(timeout)).get("ok"))

    async def predict(self, request: PredictRequest, timeout: float) -> Exchange:
        """Send one request and time it. A failure is returned and not raised, because it is timed too."""
        return await self._post(self._body(request), timeout)

    async def _post(self, payload: dict[str, Any], timeout: float) -> Exchange:
        """Send a request, and send it again after each short wait that a hosted model's provider asks for.

        A long wait raises NotReadyError, so that a stage gives up its slot meanwhile.
        """
        waited = 0
        while (exchange := await self._post_once(payload, timeout)).error and exchange.error.code == RATE_LIMITED:
            if (waited := waited + exchange.retry_after) > _MAX_RATE_LIMIT_WAIT:
                remedy = "Raise the account's limits at the provider, then redeploy."
                raise NotReadyError(RATE_LIMITED, exchange.error.message, remedy, waiting="provider", seconds=3600)
            await asyncio.sleep(exchange.retry_after)
        return exchange

    async def _post_once(self, payload: dict[str, Any], timeout: float) -> Exchange:
        clock = asyncio.get_running_loop().time
        url = self.endpoint + self.PATH
        started = clock()
        try:
            async with self._session.post(url, json=payload, timeout=aiohttp.ClientTimeout(timeout)) as answer:
                body = await answer.read()
        except TimeoutError:
            return Exchange(clock() - started, None, "timeout", f"no reply within {timeout:g} s")
        except aiohttp.ClientError as error:
            return Exchange(clock() - started, None, "unreachable", str(error) or type(error).__name__)
        seconds = clock() - started
        if answer.status != 200:
            detail = f"HTTP {answer.status}: {self._excerpt(body)}"
            wait = answer.headers.get("Retry-After", "")
            return Exchange(
                seconds,
                problem="unreachable" if answer.status in _UNREACHABLE_STATUSES else "bad_reply",
                detail=detail,
                status=answer.status,
                error=_error_in(body),
                retry_after=max(1, int(wait)) if wait.isdecimal() else 1,
            )
        try:
            return self._exchange(seconds, body)
        except (ValueError, LookupError, TypeError, AttributeError):
            detail = f"the reply has the wrong shape: {self._excerpt(body)}"
            return Exchange(seconds, None, "bad_reply", detail, status=answer.status)

    def _excerpt(self, body: bytes) -> str:
        """Return the beginning of an error's body, without the key, which some servers quote."""
        return (body.replace(self.api_key.encode(), b"***") if self.api_key else body)[:300].decode(errors="replace")

    async def stream(self, request: PredictRequest, prompt: str, timeout: float) -> list[float] | None:
        """Stream a request, and return the seconds at which each chunk arrived, or None if the server does not stream.

        A reply of only special tokens has no chunks. `prompt` is the text that the predictor builds from the request.
        """
        clock = asyncio.get_running_loop().time
        path, payload = self._streamed(request, prompt)
        started = clock()
        times = []
        has_streamed = False
        try:
            limit = aiohttp.ClientTimeout(timeout)
            async with self._session.post(
                self.endpoint + path, json={**payload, "stream": True}, timeout=limit
            ) as answer:
                async for line in answer.content:
                    choices = from_json(line[5:])["choices"] if re.match(rb"data: ?\{", line) else []
                    has_streamed |= bool(choices)
                    times += [clock() - started for each in choices if not each.get("index") and _has_token(each)]
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
            return None
        return times if has_streamed else None

    def _streamed(self, request: PredictRequest, prompt: str) -> tuple[str, dict[str, Any]]:
        """Return the path and the body with which the request is streamed."""
        params = request.generation_params or GenerationParams()
        sampling = {"n": params.best_of, "max_tokens": params.max_output_tokens, "temperature": params.temperature}
        return "/v1/completions", {
            "prompt": prompt,
            **sampling,
            **request.model_dump(include={"ignore_eos", "no_cache"}),
        }

    def _body(self, request: PredictRequest) -> dict[str, Any]:
        addressed = request.model_copy(update={"submission_id": self.model})
        return addressed.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def _exchange(self, seconds: float, body: bytes) -> Exchange:
        return Exchange(seconds, PredictResponse.model_validate_json(body))


def _error_in(body: bytes) -> Fault | None:
    try:
        return Error.model_validate_json(body).error
    except ValueError:
        return None


def _has_token(choice: dict[str, Any]) -> bool:
    """Return whether a streamed choice carries a token. A chat's first event has only the role."""
    return bool(choice.get("text")) or any(value for key, value in (choice.get("delta") or {}).items() if key != "role")


def unreachable(detail: str) -> PlatformError:
    return PlatformError(
        "predictor_unreachable",
        f"The predictor cannot be reached: {detail}",
        "Check the deployer's log, then redeploy.",
    )
