"""Sends requests to a predictor in either of its prompt formats: that of `/predict`, and that of the chat route."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from seatrial_common.contract.openai import Serving
from seatrial_common.contract.predict import PredictRequest
from seatrial_inference.openai import OpenAiClient
from seatrial_inference.predict import Exchange, PredictClient


class _ChatRoute(OpenAiClient):
    """A client of a predictor's chat route. It needs no model name, and never adapts a refused request."""

    accepts_greeting = True

    async def __aenter__(self) -> "_ChatRoute":
        return self

    async def _post(self, body: dict[str, Any], timeout: float) -> Exchange:
        """Send the request once. A predictor must accept it as it is, so a refusal counts as a failure."""
        return await PredictClient._post(self, body, timeout)

    def _body(self, request: PredictRequest) -> dict[str, Any]:
        return {**super()._body(request), "no_cache": request.no_cache}


@dataclass(frozen=True)
class BothFormats:
    """Clients of a server's default route and of its chat route, with what the server reports about its model."""

    default: PredictClient
    chat: OpenAiClient
    serving: Serving

    async def predict(self, request: PredictRequest, timeout: float) -> Exchange:
        """Send the request to the chat route if it prefers the chat template, and otherwise to the default route."""
        return await (self.chat if request.prefer_chat_template else self.default).predict(request, timeout)


@asynccontextmanager
async def both_formats(client: PredictClient) -> AsyncIterator[BothFormats]:
    serving = await client.serving()
    async with _ChatRoute(client.endpoint, client.model, client.api_key) as chat:
        yield BothFormats(client, chat, serving)


def in_chat_format(request: PredictRequest) -> PredictRequest:
    return request.model_copy(update={"prefer_chat_template": True})
