"""Calls one hosted model's provider, which gets the operator's key and nothing of the caller's but the request."""

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.predict import bearer
from seatrial_common.contract.providers import RATE_LIMITED, Price
from seatrial_common.contract.submission import Submission
from seatrial_common.process.http import HttpError
from seatrial_gateway.hosted.providers import Account, Providers
from seatrial_gateway.hosted.replies import HostedReply, read_error
from seatrial_gateway.hosted.requests import COMPLETIONS, PREDICT, THINKING_TOKENS, for_openai, for_predict
from seatrial_gateway.mesh.upstream import Upstream, UpstreamError
from seatrial_gateway.translations.inputs import Json
from seatrial_inference.refusals import ANY_ROLES, SAME_MEANING, RequestForm

_HOPS_HEADER = "X-Seatrial-Hops"
_MAX_HOPS = 3
_hops: ContextVar[int] = ContextVar("hops", default=0)

_CONNECT_SECONDS = 10
_LONGEST_SECONDS = 3600
_LIST_SECONDS = 10
_LIKELY_CONTEXT = 2**17
"""The context length by which tokens are reserved, if the provider does not tell the true one."""


def note_hops(headers: Mapping[str, str]) -> None:
    """Note how many gateways the current request has passed through. A provider may be this very gateway."""
    count = headers.get(_HOPS_HEADER, "")[:1]
    _hops.set(int(count) if count.isdecimal() else 0)


class HostedUpstream(Upstream):
    """The gateway's connection to a hosted model. It takes and gives what a predictor does."""

    def __init__(self, submission: Submission, providers: Providers, max_open: int) -> None:
        super().__init__(submission.submission_id, "", 0, max_open)
        self.provider = submission.provider
        self._submission = submission
        self._model = submission.model or ""
        self._providers = providers
        self.system_prompt = submission.system_prompt
        # A request to `/predict` reserves tokens by these. It gets one reply, which may be a long one.
        bounds = {"best_of": 1, "max_output_tokens": THINKING_TOKENS}
        self.generation_params = submission.generation_params.model_copy(update=bounds)
        self._forms = {PREDICT: RequestForm(ANY_ROLES)}

    @property
    def available(self) -> bool:
        offer = self._offer()
        return super().available and offer is not None and not offer[0].seconds_paused(self._model)

    @property
    def is_in_service(self) -> bool:
        return self._offer() is not None

    @property
    def context(self) -> int:
        return self.serving.max_model_len or _LIKELY_CONTEXT

    def cost_of(self, prompt_tokens: int, completion_tokens: int) -> float:
        offer = self._offer()
        return offer[1].cost(prompt_tokens, completion_tokens) if offer else 0

    async def listed_context(self, session: aiohttp.ClientSession) -> int | None:
        """Return the model's context length, if the provider's list of models gives it. That costs nothing."""
        with suppress(HttpError, aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
            account = self._account()
            options = _options(account, await account.key())
            timeout = aiohttp.ClientTimeout(_LIST_SECONDS)
            async with session.get(f"{account.provider.url}/models", timeout=timeout, **options) as response:
                card = {each["id"]: each for each in from_json(await response.read())["data"]}[self._model]
            return (
                max(0, int(card.get("max_model_len") or card.get("context_length") or card["context_window"])) or None
            )
        return None

    @asynccontextmanager
    async def _post(
        self, session: aiohttp.ClientSession, path: str, body: Mapping[str, Any], seconds: float
    ) -> AsyncIterator[HostedReply]:
        """Send a request, and send it again in another form if the provider refuses only that."""
        account = self._account()
        form = self._forms.setdefault(path, RequestForm(SAME_MEANING))
        attempt = form.attempt(self._body(path, body))
        url = account.provider.url + ("/completions" if path == COMPLETIONS else "/chat/completions")
        key = await account.key()
        timeout = aiohttp.ClientTimeout(_LONGEST_SECONDS, connect=_CONNECT_SECONDS, sock_read=seconds)
        while True:
            async with session.post(
                url, data=to_json(attempt.body), timeout=timeout, **_options(account, key)
            ) as reply:
                if reply.status == 200:
                    form.learn_from(attempt)
                    yield HostedReply(self, reply, attempt.body, key, as_prediction=path == PREDICT)
                    return
                code, message = await read_error(reply, key)
            if not (reply.status in (400, 422) and attempt.adapt_to(reply.status, message)):
                raise self._refusal(account, path, reply, code, message)

    def _seconds_for(self, reply_tokens: int) -> float:
        return self._account().provider.timeout

    async def _passes_health_check(self, session: aiohttp.ClientSession) -> bool:
        return False  # A provider has no health check that is free and says anything of the model.

    def _offer(self) -> tuple[Account, Price] | None:
        """Return the provider's account and the model's price, or None if the operator no longer offers the model."""
        account = self._providers.accounts.get(self.provider or "")
        return (account, price) if account and (price := account.provider.price_of(self._model)) else None

    def _account(self) -> Account:
        """Return the provider's account, or raise if the model may be sent nothing now."""
        if (offer := self._offer()) is None:
            message = f"The operator no longer offers the provider or the model of {self.name}."
            raise UpstreamError(503, "provider_removed", message, "An admin can list it again.", retry_after=10)
        if (account := offer[0]).seconds_paused(self._model):
            raise self._rate_limited(account)
        if _hops.get() >= _MAX_HOPS:
            message = f"{self.name} is in a loop: its provider is a gateway that sends the request back to it."
            raise HttpError(400, "provider_loop", message, "Give it a model that does not lead back to it.")
        return account

    def _body(self, path: str, body: Mapping[str, Any]) -> Json:
        try:
            if path == PREDICT:
                return for_predict(body, self._submission, self.serving.reasons)
            return for_openai(path, body, self._submission)
        except InvalidInputError as faults:
            raise HttpError(400, faults.code, str(faults)) from None

    def _rate_limited(self, account: Account) -> UpstreamError:
        seconds = max(1, math.ceil(account.seconds_paused(self._model)))
        message = f"The provider of {self.name} has asked for fewer requests."
        return UpstreamError(429, RATE_LIMITED, message, f"Try again in {seconds} s.", retry_after=seconds)

    def _refusal(
        self, account: Account, path: str, reply: aiohttp.ClientResponse, code: str | None, message: str
    ) -> HttpError:
        """Return the error for a reply. What a provider says of the account may quote its key, and is left out."""
        status = reply.status
        who = f"The provider of {self.name}"
        if status == 429 or (status == 503 and "Retry-After" in reply.headers):
            account.pause(self._model, reply.headers)
            if status == 429 and code != "insufficient_quota":
                return self._rate_limited(account)
        if status in (401, 402, 403, 429) or code == "invalid_api_key":
            remedy = f"An admin must check the key of {account.name}, its credit, and its right to this model."
            return UpstreamError(502, "provider_refused", f"{who} refuses the account with HTTP {status}.", remedy)
        if 300 <= status < 400:
            remedy = f"An admin must give {account.name} the URL that it has moved to."
            return UpstreamError(
                502, "provider_refused", f"{who} answers with a redirect, which is not followed.", remedy
            )
        if path == COMPLETIONS and status in (404, 405, 501):
            return HttpError(400, "unsupported_route", f"{who} has no completions for it.", "Use the chat route.")
        if status == 404:
            remedy = f"Check the model's name, and have an admin check the URL of {account.name}."
            return UpstreamError(502, "unknown_model", f"{who} does not know the model: {message}", remedy)
        if status in (400, 413, 422):
            return HttpError(413 if status == 413 else 400, code or "invalid_request", f"{who} refuses it: {message}")
        return UpstreamError(502, "model_failed", f"{who} answered HTTP {status}: {message}")


def _options(account: Account, key: str | None) -> dict[str, Any]:
    headers = {**bearer(key), _HOPS_HEADER: str(_hops.get() + 1)}
    return {"headers": headers, "proxy": account.proxy, "allow_redirects": False}
