"""Asks a predictor in either of its prompt formats: that of `/predict`, and that of the chat route."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from seatrial_common.contract.openai import Serving
from seatrial_common.contract.predict import PredictRequest
from seatrial_inference.openai import OpenAiClient
from seatrial_inference.predict import Exchange, PredictClient


class _ChatRoute(OpenAiClient):
    takes_a_greeting = True

    async def __aenter__(self) -> "_ChatRoute":
        return self

    async def _post(self, sent: dict[str, Any], timeout: float) -> Exchange:
        """Send the request once. A predictor must take it as it is, so a refusal is a finding."""
        return await PredictClient._post(self, sent, timeout)

    def _body(self, request: PredictRequest) -> dict[str, Any]:
        return {**super()._body(request), "no_cache": request.no_cache}


@dataclass(frozen=True)
class BothFormats:
    own: PredictClient
    chat: OpenAiClient
    serving: Serving

    async def predict(self, request: PredictRequest, timeout: float) -> Exchange:
        """One that prefers the chat template goes to the chat route itself."""
        return await (self.chat if request.prefer_chat_template else self.own).predict(request, timeout)


@asynccontextmanager
async def both_formats(client: PredictClient) -> AsyncIterator[BothFormats]:
    serving = await client.serving()
    async with _ChatRoute(client.endpoint, client.model, client.api_key) as chat:
        yield BothFormats(client, chat, serving)


def in_chat_format(request: PredictRequest) -> PredictRequest:
    return request.model_copy(update={"prefer_chat_template": True})
