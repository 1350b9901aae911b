"""Generates on a vLLM server. It is sent token ids, so that it neither formats nor truncates."""

import re
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from pydantic_core import from_json

from seatrial_common.contract.openai import UNLIMITED
from seatrial_common.errors import OutageError, PlatformError, SubmissionError
from seatrial_predictor.engines.port import GREEDY_BELOW, Alternatives, GenerationRequest, OnToken, Scored, Tenant

_HOTTEST = 2
_MOST_STOP_STRINGS = 4
_OWN_METRICS = re.compile(rb"^(?:# \w+ )?vllm:.*\n", re.MULTILINE)


class VllmEngine:
    def __init__(self, session: aiohttp.ClientSession, url: str, model: str, context: int) -> None:
        self._session = session
        self._url = url
        self._model = model
        self.context = context
        self.worked_at = 0.0
        self.schedules_by_priority = False
        self._open = Counter[Tenant]()

    def room(self, prompt_tokens: int, candidates: int) -> int:
        return self.context - prompt_tokens

    async def admit(self, tenant: Tenant) -> None:
        if tenant.adapter and (fault := await self._manage("load", tenant)):
            remedy = "Submit it with merge_adapter: true."
            raise SubmissionError("unsupported_adapter", f"vLLM refuses the adapter: {fault}", remedy)

    async def release(self, tenant: Tenant) -> None:
        """vLLM then takes no request for it, and gives its place among the adapters in memory to the next."""
        if tenant.adapter:
            with suppress(OutageError):
                await self._manage("unload", tenant)

    async def _manage(self, verb: str, tenant: Tenant) -> str | None:
        body = {"lora_name": self._name_for(tenant), **({"lora_path": str(tenant.adapter)} if verb == "load" else {})}
        try:
            async with self._session.post(f"{self._url}/v1/{verb}_lora_adapter", json=body) as answer:
                return None if answer.ok else (await answer.text())[:500]
        except aiohttp.ClientError as error:
            raise _away(self._url, error) from None

    def _name_for(self, tenant: Tenant) -> str:
        return f"adapter-{tenant.name}" if tenant.adapter else self._model

    async def score(self, prompt: list[int], alternatives: int, tenant: Tenant) -> list[Scored]:
        body = {"prompt": prompt, "max_tokens": 1, "prompt_logprobs": alternatives}
        async with self._completion(body, tenant) as answer:
            places = from_json(await answer.read())["choices"][0]["prompt_logprobs"][1:]
        self.worked_at = time.monotonic()
        chances = [{name: each["logprob"] for name, each in place.items()} for place in places]
        return [(at[str(token)], _likeliest(at, alternatives)) for token, at in zip(prompt[1:], chances, strict=True)]

    async def generate(self, order: GenerationRequest, on_token: OnToken) -> None:
        """Leaving the stream early makes vLLM drop the request."""
        live = set(range(order.candidates))
        async with self._completion(self._body(order), order.tenant) as answer:
            async for line in answer.content:
                for choice in _choices(line):
                    self.worked_at = time.monotonic()
                    index = choice["index"]
                    for drawn in _tokens(choice, order.alternatives):
                        if index in live and not on_token(index, *drawn):
                            live.discard(index)
                    if choice.get("finish_reason") in ("stop", "length"):
                        live.discard(index)
                if not live:
                    return
        raise _away(self._url, "it broke off a reply")

    @asynccontextmanager
    async def _completion(self, body: dict[str, Any], tenant: Tenant) -> AsyncIterator[aiohttp.ClientResponse]:
        """A request goes before those of any tenant that had more open, so a flood waits behind itself."""
        own = {"model": self._name_for(tenant), **({"cache_salt": tenant.name} if tenant.name else {})}
        body = own | ({"priority": self._open[tenant]} if self.schedules_by_priority else {}) | body
        self._open[tenant] += 1
        try:
            async with self._session.post(f"{self._url}/v1/completions", json=body) as answer:
                if answer.status != 200:
                    raise _refused(f"HTTP {answer.status}: {(await answer.text())[:500]}")
                yield answer
        except aiohttp.ClientError as error:
            raise _away(self._url, error) from None
        finally:
            self._open -= Counter([tenant])

    async def is_healthy(self) -> bool:
        try:
            async with self._session.get(f"{self._url}/health", timeout=aiohttp.ClientTimeout(4)) as answer:
                return answer.status == 200
        except (aiohttp.ClientError, TimeoutError):
            return False

    async def metrics(self) -> bytes:
        """Without those of its process and its HTTP server, whose names are the predictor's too."""
        try:
            async with self._session.get(f"{self._url}/metrics", timeout=aiohttp.ClientTimeout(4)) as answer:
                return b"".join(_OWN_METRICS.findall(await answer.read()))
        except (aiohttp.ClientError, TimeoutError):
            return b""

    def _body(self, order: GenerationRequest) -> dict[str, Any]:
        params = order.params
        return {
            "prompt": order.prompt,
            "n": order.candidates,
            "max_tokens": params.max_output_tokens,
            "temperature": 0 if params.temperature < GREEDY_BELOW else min(params.temperature, _HOTTEST),
            "top_k": params.top_k if params.top_k < UNLIMITED else -1,
            # Always sent: a server that we did not start may take a missing one from the repo's own config.
            **params.model_dump(
                include={"top_p", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"}
            ),
            # Each candidate's seed is this plus its index, in 64 bits.
            **({} if order.seed is None else {"seed": order.seed % 2**62}),
            # These only save work. The front finds every stopping word itself.
            "stop": [word for word in params.stopping_words if word][:_MOST_STOP_STRINGS],
            "stop_token_ids": sorted(order.end_tokens),
            "ignore_eos": not order.end_tokens,
            "skip_special_tokens": False,
            **({"cache_salt": uuid.uuid4().hex} if order.no_cache else {}),
            **({"logit_bias": order.logit_bias} if order.logit_bias else {}),
            **({"structured_outputs": {"json": order.schema}} if order.schema else {}),
            "logprobs": order.alternatives,
            "return_tokens_as_token_ids": True,
            "return_token_ids": True,
            "stream": True,
        }


@asynccontextmanager
async def connect(url: str, api_key: str | None = None) -> AsyncIterator[VllmEngine]:
    url = url.rstrip("/").removesuffix("/v1")
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),  # vLLM closes an idle connection after 5 s.
        headers=headers,
        timeout=aiohttp.ClientTimeout(sock_connect=10),
        read_bufsize=2**20,  # A candidate's first line repeats the prompt.
    ) as session:
        try:
            async with session.get(f"{url}/v1/models", raise_for_status=True, timeout=aiohttp.ClientTimeout(30)) as got:
                served = (await got.json())["data"][0]
            engine = VllmEngine(session, url, served["id"], served["max_model_len"])
        except (aiohttp.ClientError, TimeoutError, LookupError, TypeError, ValueError) as error:
            raise _away(url, error) from None
        yield engine


def _choices(line: bytes) -> list[dict[str, Any]]:
    if not line.startswith(b"data: {"):
        return []
    event = from_json(line[6:])
    if "error" in event:
        raise _refused(str(event["error"])[:500])
    choices: list[dict[str, Any]] = event["choices"]
    return choices


def _tokens(choice: dict[str, Any], alternatives: int) -> Iterator[tuple[int, float, Alternatives]]:
    logprobs = choice.get("logprobs") or {}
    tokens = choice.get("token_ids") or []
    places = logprobs.get("top_logprobs", []) if alternatives else [{}] * len(tokens)
    likeliest = [_likeliest(place, alternatives) for place in places]
    return zip(tokens, logprobs.get("token_logprobs", []), likeliest, strict=True)


def _likeliest(chances: dict[str, float], count: int) -> Alternatives:
    """vLLM adds the token that stands there to those that were asked for."""
    ranked = sorted(chances.items(), key=lambda each: -each[1])[:count]
    return [(int(name.removeprefix("token_id:")), chance) for name, chance in ranked]


def _refused(detail: str) -> PlatformError:
    return PlatformError("engine_refused", f"vLLM refused the request: {detail}", "See the predictor's log.")


def _away(url: str, cause: object) -> OutageError:
    message = f"No vLLM server answers at {url}: {str(cause) or type(cause).__name__}"
    return OutageError("engine_unreachable", message, "Check that it runs, and SEATRIAL_VLLM_API_KEY.")
