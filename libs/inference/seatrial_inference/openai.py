"""A client of any OpenAI-compatible server, with the same interface as the client of a predictor."""

import asyncio
import re
from typing import Any, Self

import aiohttp
from pydantic_core import from_json

from seatrial_common.contract.openai import Serving
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.contract.providers import PAYER_REFUSALS
from seatrial_common.errors import FinalError
from seatrial_inference.predict import Exchange, PredictClient
from seatrial_inference.refusals import RequestForm
from seatrial_inference.thoughts import read_message

KEY_REMEDY = "The platform's gateway takes its key from SEATRIAL_API_KEY, and other servers from SEATRIAL_SERVER_KEY."

_OPENAI_NAMES = {"best_of": "n", "max_output_tokens": "max_tokens", "temperature": "temperature", "top_p": "top_p"}
_BUSY_TRIES = 6
_FAILED_FINISH_REASONS = ("content_filter", "error", "abort")
_USAGE = ("prompt_tokens", "completion_tokens", "total_tokens")


class OpenAiClient(PredictClient):
    """Sends requests to `/v1/chat/completions`, and adapts them if the server refuses their form."""

    HEALTH = "/v1/models"
    PATH = "/v1/chat/completions"
    truncates = False
    accepts_greeting = False
    """Whether the assistant may speak first. Many servers refuse such a conversation."""
    max_tokens = 256

    def __init__(self, endpoint: str, model: str | None = None, api_key: str | None = None) -> None:
        super().__init__(re.sub(r"(/v1(/chat/completions)?)?/*$", "", endpoint, count=1), model, api_key)
        self.form = RequestForm()

    async def __aenter__(self) -> Self:
        """Look up the model's name if none was given. The server must then have exactly one model."""
        try:
            self.model = self.model or await self._only_model()
        except BaseException:
            await self._session.close()
            raise
        return self

    async def serving(self) -> Serving:
        return Serving()

    async def card(self) -> Serving:
        """Return what the server's `/v1/models` reports about this model, or defaults if it reports nothing."""
        try:
            return Serving.model_validate((await self._model_cards(60))[self.model or ""])
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
            return Serving()

    async def chat(self, timeout: float, **fields: object) -> Exchange:
        """Send a chat request with OpenAI's field names, and retry with backoff while the server is busy."""
        for tries in range(1, _BUSY_TRIES + 1):
            exchange = await self._post({"model": self.model, **fields}, timeout)
            is_refused = exchange.error and exchange.error.code in PAYER_REFUSALS
            if exchange.status not in (429, 503) or is_refused or tries == _BUSY_TRIES:
                break
            await asyncio.sleep(2**tries / 4)
        return exchange

    async def _post(self, body: dict[str, Any], timeout: float) -> Exchange:
        """Send a request, and if the server refuses its form, send it again in a form that the server may take."""
        attempt = self.form.attempt(body)
        exchange = await super()._post(attempt.body, timeout)
        while attempt.adapt_to(exchange.status, exchange.detail):
            exchange = await super()._post(attempt.body, timeout)
        if exchange.response:
            self.form.learn_from(attempt)
        return exchange

    def _streamed(self, request: PredictRequest, prompt: str) -> tuple[str, dict[str, Any]]:
        return self.PATH, self.form.attempt(self._body(request)).body

    async def _model_cards(self, timeout: float) -> dict[str, object]:
        async with self._session.get(self.endpoint + self.HEALTH, timeout=aiohttp.ClientTimeout(timeout)) as answer:
            answer.raise_for_status()
            return {str(card["id"]): card for card in from_json(await answer.read())["data"]}

    async def _only_model(self) -> str:
        try:
            names = list(await self._model_cards(10))
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
            cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else str(error)
            message = f"{self.endpoint} answers neither as a predictor nor as an OpenAI-compatible server: {cause}"
            raise FinalError("no_server", message, f"Check the URL. {KEY_REMEDY}") from None
        if len(names) != 1:
            raise FinalError(
                "which_model", f"The server has {len(names)} models: {names[:20]}", "Name one with --model."
            )
        return names[0]

    def _body(self, request: PredictRequest) -> dict[str, Any]:
        persona = "\n\n".join(filter(None, [request.memory, request.prompt]))
        messages = [{"role": "system", "content": persona}] if persona else []
        for turn in request.chat_history:
            role = "assistant" if turn.sender == request.bot_name else "user"
            if self.accepts_greeting or role == "user" or any(each["role"] == "user" for each in messages):
                messages.append({"role": role, "content": turn.message})
        params = request.generation_params.model_dump(exclude_unset=True) if request.generation_params else {}
        return {
            "model": self.model,
            "messages": messages,
            "max_tokens": self.max_tokens,
            **{_OPENAI_NAMES[key]: value for key, value in params.items() if key in _OPENAI_NAMES},
            **({} if request.seed is None else {"seed": request.seed}),
            **({"ignore_eos": True} if request.ignore_eos else {}),
        }

    def _exchange(self, seconds: float, body: bytes) -> Exchange:
        answer = from_json(body)
        choices = answer["choices"]
        if broken := [reason for each in choices if (reason := each.get("finish_reason")) in _FAILED_FINISH_REASONS]:
            return Exchange(seconds, None, "bad_reply", f"the server ended the reply with {broken[0]}")
        replies = [read_message(choice["message"]) for choice in choices]
        usage = {name: (answer.get("usage") or {}).get(name) or 0 for name in _USAGE}
        response = {"predictions": [reply.answer for reply in replies], "model_input": "", "usage": usage}
        return Exchange(
            seconds,
            PredictResponse.model_validate(response),
            thought=replies[0].has_thought,
            began_in_thought=replies[0].began_in_thought,
            cut_off=choices[0].get("finish_reason") == "length",
        )


async def client_for(url: str, model: str | None = None, api_key: str | None = None) -> PredictClient:
    """Return a PredictClient if the URL's health route is a predictor's, and otherwise an OpenAiClient.

    Use the client as a context manager.
    """
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    async with PredictClient(url.rstrip("/").removesuffix("/predict"), api_key=api_key) as probe:
        if "submission_id" in await probe.health():
            return PredictClient(probe.endpoint, model, api_key)
    return OpenAiClient(url, model, api_key)
