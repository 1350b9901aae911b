"""Any OpenAI-compatible server, asked as if it were a predictor."""

from typing import Any, Self

import aiohttp
from pydantic_core import from_json

from seatrial_client.predict import PredictClient
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.errors import FinalError

_NAMES = {"best_of": "n", "max_output_tokens": "max_tokens", "temperature": "temperature", "top_p": "top_p"}
_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class OpenAiClient(PredictClient):
    HEALTH = "/v1/models"
    PATH = "/v1/chat/completions"
    truncates = False

    def __init__(self, endpoint: str, model: str | None = None, api_key: str | None = None) -> None:
        super().__init__(endpoint.rstrip("/").removesuffix("/v1"), model, api_key)

    async def __aenter__(self) -> Self:
        """Without a model's name, the server must have only one."""
        try:
            self._name = self._name or await self._only_model()
        except BaseException:
            await self._session.close()
            raise
        return self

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
            if role == "user" or any(each["role"] == "user" for each in messages):  # Many refuse a greeting.
                messages.append({"role": role, "content": turn.message})
        params = request.generation_params.model_dump(exclude_unset=True) if request.generation_params else {}
        return {
            "model": self._name,
            "messages": messages,
            "max_tokens": 256,
            **{_NAMES[key]: value for key, value in params.items() if key in _NAMES},
            **({} if request.seed is None else {"seed": request.seed}),
            **({"ignore_eos": True} if request.ignore_eos else {}),
        }

    def _response(self, body: bytes) -> PredictResponse:
        answer = from_json(body)
        texts = [choice["message"]["content"] or "" for choice in answer["choices"]]
        return PredictResponse(predictions=texts, model_input="", usage=answer.get("usage") or _NO_USAGE)


async def client_for(url: str, model: str | None = None, api_key: str | None = None) -> PredictClient:
    """A predictor is known by its health route. Use the client as a context manager."""
    url = url.strip() if "://" in url else f"http://{url.strip()}"
    async with PredictClient(url.rstrip("/").removesuffix("/predict"), api_key=api_key) as probe:
        if "submission_id" in await probe.health():
            return PredictClient(probe.endpoint, model, api_key)
    return OpenAiClient(url, model, api_key)
