"""Sends a recorded request to a candidate, and two replies to a reward model."""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
from pydantic_core import from_json

from seatrial_common.contract.api import Error
from seatrial_common.contract.openai_fields import without_template_variables
from seatrial_common.contract.providers import PAYER_HEADER, PAYER_REFUSALS
from seatrial_common.errors import FinalError, PlatformError
from seatrial_common.stages.endpoint_client import EndpointClient
from seatrial_evals.backtests.costs import Measurement
from seatrial_evals.backtests.judges import Preference
from seatrial_evals.backtests.structure import Reply

_NOT_REPLAYED = {"stream", "stream_options", "n", "best_of", "logprobs", "top_logprobs", "user", "metadata", "store"}
_ONLY_FOR_PREDICTORS = ("top_k", "min_p", "repetition_penalty")
_UNAVAILABLE = (401, 404, 408, 429, 502, 503)
_TOKENS_PER_TIMEOUT = 1024
_USUAL_LIMIT = 4096
_MAX_RETRY_AFTER = 60
_REWARD_TIMEOUT = aiohttp.ClientTimeout(300)


@dataclass(frozen=True)
class Answer:
    """A candidate's message and what it took, or else why there is none."""

    message: dict[str, Any] | None = None
    measurement: Measurement | None = None
    failure: str | None = None
    retry_after: float | None = None
    """Set if the server was busy or away, so that the request may do better after at least this many seconds."""


def for_a_provider(request: Mapping[str, Any], route: str) -> Mapping[str, Any]:
    """Return a recorded request as the gateway would send it to a hosted model, had it come by the same route."""
    if route in ("/v1/responses", "/v1/messages"):
        return without_template_variables(request)
    if route.startswith("/v1/"):
        return request
    return {key: value for key, value in request.items() if key not in _ONLY_FOR_PREDICTORS}


async def ask(
    client: EndpointClient, model: str, request: Mapping[str, Any], timeout: float, payer: str | None
) -> Answer:
    """Send a recorded request for one whole reply. As in the gateway, `timeout` is for each 1,024 tokens of it.

    A hosted model's tokens are charged to the key that is named `payer`. If that key is refused, the backtest fails.
    """
    body = {key: value for key, value in request.items() if key not in _NOT_REPLAYED} | {"model": model}
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    timeout *= math.ceil((limit if isinstance(limit, int) and limit > 0 else _USUAL_LIMIT) / _TOKENS_PER_TIMEOUT)
    path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    options = {"json": body, "headers": {PAYER_HEADER: payer or ""}, "timeout": aiohttp.ClientTimeout()}
    began = time.monotonic()
    try:
        async with asyncio.timeout(timeout), client.post(path, **options) as response:
            data = await response.read()
    except TimeoutError:
        return Answer(failure=f"It gave no reply within {timeout:g} s.")
    except aiohttp.ClientError as error:
        return Answer(failure=f"It could not be reached ({type(error).__name__}).", retry_after=0)
    if response.status in (403, 429) and any(f'"{code}"'.encode() in data for code in PAYER_REFUSALS):
        fault = Error.model_validate_json(data).error
        raise FinalError(fault.code, fault.message, fault.remedy or "")
    if response.status != 200:
        asked = response.headers.get("Retry-After", "")
        pause = min(int(asked), _MAX_RETRY_AFTER) if asked.isdecimal() else 0
        failure = f"HTTP {response.status}: {data[:500].decode(errors='replace')}"
        return Answer(failure=failure, retry_after=pause if response.status in _UNAVAILABLE else None)
    try:
        return _read(from_json(data), time.monotonic() - began)
    except (ValueError, LookupError, TypeError, AttributeError):
        return Answer(failure="Its answer is not a completion.")


def _read(completion: dict[str, Any], seconds: float) -> Answer:
    choice = completion["choices"][0]
    message = {"role": "assistant", **(choice.get("message") or {"content": choice["text"]})}
    if Reply.of(message).is_empty:
        return Answer(failure="Its reply is empty.")
    return Answer(message, Measurement.model_validate({**(completion.get("usage") or {}), "seconds": seconds}))


@dataclass(frozen=True)
class RewardJudge:
    """Prefers the reply to which a deployed submission's reward model gives more."""

    client: EndpointClient

    async def prefers(self, request: Mapping[str, Any], reply: Reply, other: Reply) -> Preference:
        messages = request.get("messages") or [{"role": "user", "content": request.get("prompt")}]
        body = {"messages": messages, "replies": [str(reply), str(other)]}
        try:
            async with self.client.post("/rewards", json=body, timeout=_REWARD_TIMEOUT) as response:
                if response.status in (400, 413):
                    return "not_compared"
                response.raise_for_status()
                ours, theirs = (await response.json())["rewards"]
        except (aiohttp.ClientError, TimeoutError) as error:
            message = f"The reward model gave no answer ({getattr(error, 'status', type(error).__name__)})."
            raise PlatformError("reward_model_failed", message, "See the log of its submission.") from None
        # Two texts get the very same reward only if the model did not read where they differ.
        return "better" if ours > theirs else "worse" if ours < theirs else "not_compared"
