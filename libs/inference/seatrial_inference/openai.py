"""Any OpenAI-compatible server, asked as if it were a predictor."""

import re
from typing import Any, Self

import aiohttp
from pydantic_core import from_json

from seatrial_common.contract.openai import Serving
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.errors import FinalError
from seatrial_inference.predict import Exchange, PredictClient

_NAMES = {"best_of": "n", "max_output_tokens": "max_tokens", "temperature": "temperature", "top_p": "top_p"}
_THOUGHT = re.compile(r"\s*<think>.*?(</think>|$)", re.DOTALL)
_BROKEN_OFF = ("content_filter", "error", "abort")
_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class OpenAiClient(PredictClient):
    HEALTH = "/v1/models"
    PATH = "/v1/chat/completions"
    truncates = False
    takes_a_greeting = False
    """Many servers refuse a conversation that the assistant opens."""
    max_tokens = 256

    def __init__(self, endpoint: str, model: str | None = None, api_key: str | None = None) -> None:
        super().__init__(re.sub(r"(/v1(/chat/completions)?)?/*$", "", endpoint, count=1), model, api_key)

    async def __aenter__(self) -> Self:
        """Without a model's name, the server must have only one."""
        try:
            self.model = self.model or await self._only_model()
        except BaseException:
            await self._session.close()
            raise
        return self

    async def serving(self) -> Serving:
        return Serving()

    async def context(self) -> int | None:
        """The most tokens of a prompt and its reply, if the server says."""
        try:
            async with self._session.get(self.endpoint + self.HEALTH, timeout=aiohttp.ClientTimeout(60)) as answer:
                cards = {card["id"]: card for card in from_json(await answer.read())["data"]}
            return Serving.model_validate(cards[self.model]).max_model_len
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
            return None

    async def chat(self, timeout: float, **fields: object) -> Exchange:
        """A request in OpenAI's own words."""
        return await self._post({"model": self.model, **fields}, timeout)

    def _streamed(self, request: PredictRequest, prompt: str) -> tuple[str, dict[str, Any]]:
        return self.PATH, self._body(request)

    async def _only_model(self) -> str:
        try:
            async with self._session.get(self.endpoint + self.HEALTH, timeout=aiohttp.ClientTimeout(10)) as answer:
                answer.raise_for_status()
                names = [str(model["id"]) for model in from_json(await answer.read())["data"]]
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
            cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else str(error)
            message = f"{self.endpoint} answers neither as a predictor nor as an OpenAI-compatible server: {cause}"
            raise FinalError("no_server", message, "Check the URL, and SEATRIAL_API_KEY.") from None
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
            if self.takes_a_greeting or role == "user" or any(each["role"] == "user" for each in messages):
                messages.append({"role": role, "content": turn.message})
        params = request.generation_params.model_dump(exclude_unset=True) if request.generation_params else {}
        return {
            "model": self.model,
            "messages": messages,
            "max_tokens": self.max_tokens,
            **{_NAMES[key]: value for key, value in params.items() if key in _NAMES},
            **({} if request.seed is None else {"seed": request.seed}),
            **({"ignore_eos": True} if request.ignore_eos else {}),
        }

    def _exchange(self, seconds: float, body: bytes) -> Exchange:
        choices = from_json(body)["choices"]
        if broken := [reason for each in choices if (reason := each.get("finish_reason")) in _BROKEN_OFF]:
            return Exchange(seconds, None, "bad_reply", f"the server ended the reply with {broken[0]}")
        message = choices[0]["message"]
        thought = message.get("reasoning_content") or message.get("reasoning") or _THOUGHT.match(_text_of(message))
        return Exchange(seconds, self._response(body), thought=bool(thought))

    def _response(self, body: bytes) -> PredictResponse:
        """A server that does not set thinking apart leaves it at the beginning of the reply."""
        answer = from_json(body)
        texts = [_text_of(choice["message"]) for choice in answer["choices"]]
        texts = [text[thought.end() :] if (thought := _THOUGHT.match(text)) else text for text in texts]
        return PredictResponse(predictions=texts, model_input="", usage=answer.get("usage") or _NO_USAGE)


def _text_of(message: dict[str, Any]) -> str:
    return str(dict(message).get("content") or message.get("refusal") or "")


async def client_for(url: str, model: str | None = None, api_key: str | None = None) -> PredictClient:
    """A predictor is known by its health route. Use the client as a context manager."""
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    async with PredictClient(url.rstrip("/").removesuffix("/predict"), api_key=api_key) as probe:
        if "submission_id" in await probe.health():
            return PredictClient(probe.endpoint, model, api_key)
    return OpenAiClient(url, model, api_key)
