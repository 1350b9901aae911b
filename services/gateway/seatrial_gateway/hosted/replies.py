"""Reads a provider's reply, and puts it in the form in which a predictor gives one.

That form names the submission as its model, has its usage, and never holds the provider's key.
"""

import math
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json

from seatrial_common.contract.api import PROMPT_TOKENS_HEADER
from seatrial_common.contract.predict import Cut, PredictResponse, Usage
from seatrial_common.process.http import HttpError
from seatrial_common.redaction import redact
from seatrial_gateway.mesh.token_bounds import likely_prompt_tokens
from seatrial_gateway.mesh.upstream import Upstream, UpstreamError, read_at_most
from seatrial_gateway.translations.inputs import Json
from seatrial_inference.thoughts import read_message

STREAM = "text/event-stream"

_MAX_BYTES = 64 * 2**20
_MAX_ERROR_BYTES = 2**16
_SHORTEST_KEY = 12
"""A shorter key may be an ordinary word, such as `ollama`, so it is masked only in errors."""


class NoReplyError(HttpError):
    """A request to `/predict` has ended before the model said anything. The provider charges for it all the same."""

    def __init__(self, message: str, usage: Usage) -> None:
        super().__init__(400, "no_reply", message)
        self.usage = usage


class HostedReply:
    """A reply with the status 200, which is read as a predictor's response is. `usage` counts what has been read."""

    def __init__(
        self, upstream: Upstream, response: aiohttp.ClientResponse, sent: Json, key: str | None, as_prediction: bool
    ) -> None:
        self._upstream = upstream
        self._response = response
        self._sent = sent
        self._key = key
        self._as_prediction = as_prediction
        self._is_counted = False
        self.usage = _usage(likely_prompt_tokens(sent, None), 0)
        self.content_type = STREAM if sent.get("stream") else "application/json"
        self.headers = {PROMPT_TOKENS_HEADER: str(self.usage.prompt_tokens)}

    @property
    def content(self) -> "HostedReply":
        return self

    async def iter_any(self) -> AsyncIterator[bytes]:
        try:
            if self.content_type == STREAM:
                async for event in self._events():
                    yield b"data: %s\n\n" % to_json(event)
                yield b"data: [DONE]\n\n"
            else:
                completion = self._parse(await read_at_most(self._response, _MAX_BYTES))
                completion["usage"] = {**(completion.get("usage") or {}), **vars(self.usage)}
                yield to_json(self._prediction(completion) if self._as_prediction else completion)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._upstream.malformed("it is not JSON with `choices`") from None

    async def _events(self) -> AsyncIterator[Json]:
        """Yield a stream's events, and then its usage, whether and wherever the provider has sent that."""
        last: Json = {}
        details: Json = {}
        has_ended = False
        async for line in _lines(self._response):
            data = line.removeprefix(b"data:").strip() if line.startswith(b"data:") else b""
            if data == b"[DONE]":
                has_ended = True
                break
            if data:
                last = self._parse(data)
                details = last.pop("usage", None) or details
                has_ended |= any(choice.get("finish_reason") for choice in last["choices"])
                if last["choices"]:
                    yield last
        if not (has_ended and last):
            raise self._upstream.malformed("its stream broke off")
        yield {**last, "choices": [], "usage": {**details, **vars(self.usage)}}

    def _parse(self, data: bytes) -> Json:
        """Parse a completion or one event of a stream, and count its tokens."""
        if self._key and len(self._key) >= _SHORTEST_KEY:
            data = data.replace(self._key.encode(), b"***")
        body: Json = from_json(data)
        if body.get("error"):
            message = f"The provider of {self._upstream.name} failed: {describe_error(data, self._key)[1]}"
            raise UpstreamError(502, "model_failed", message)
        body |= {"model": self._upstream.name, "choices": body.get("choices") or []}
        if counted := _reported_usage(body.get("usage")):
            self.usage, self._is_counted = counted, True
        elif not self._is_counted:  # Until the provider has counted, four bytes stand for a token.
            written = sum(len(_text_of(choice).encode()) for choice in body["choices"])
            self.usage = _usage(self.usage.prompt_tokens, self.usage.completion_tokens + math.ceil(written / 4))
        return body

    def _prediction(self, completion: Json) -> PredictResponse:
        choice = completion["choices"][0]
        answer = read_message(choice["message"]).answer.strip()
        ending = choice.get("finish_reason")
        if not answer and ending in ("length", "content_filter"):
            cause = "thinking used up its tokens" if ending == "length" else "the provider's filter stopped it"
            raise NoReplyError(f"{self._upstream.name} gave no reply, because {cause}.", self.usage)
        shown = "\n".join(f"{each['role']}: {each['content']}" for each in self._sent["messages"])
        cut = Cut(cause="max_output_tokens", tokens=self.usage.completion_tokens) if ending == "length" else None
        return PredictResponse(predictions=[answer], model_input=shown, usage=self.usage, cut=cut)


async def read_error(response: aiohttp.ClientResponse, key: str | None) -> tuple[str | None, str]:
    try:
        return describe_error(await read_at_most(response, _MAX_ERROR_BYTES), key)
    except ValueError:
        return None, ""


def describe_error(data: bytes, key: str | None) -> tuple[str | None, str]:
    """Return the code and the message in an error's body, in any of the shapes that servers give it."""
    error: Any = None
    with suppress(ValueError):
        error = from_json(data)
    error = error[0] if isinstance(error, list) and error else error
    error = error.get("error") or error if isinstance(error, dict) else error
    if not isinstance(error, dict):  # A page of HTML may name the provider's hosts, and says nothing of use.
        error = {"message": error if isinstance(error, str) else ""}
    code, message = (
        redact(str(text or ""), [key] if key else [])
        for text in (error.get("code"), error.get("message") or error.get("detail"))
    )
    return code if re.fullmatch(r"[a-z_]{1,64}", code) else None, message[:500]


def _usage(prompt_tokens: int, completion_tokens: int) -> Usage:
    total = prompt_tokens + completion_tokens
    return Usage(prompt_tokens=prompt_tokens, completion_tokens=completion_tokens, total_tokens=total)


def _reported_usage(usage: Any) -> Usage | None:
    """Read a provider's counts. Some leave the tokens of a thought out of all but the total, and charge for them."""
    try:
        prompt, completion, total = (max(0, int(usage.get(name) or 0)) for name in Usage.model_fields)
    except (AttributeError, TypeError, ValueError, OverflowError):
        return None
    return _usage(prompt, max(completion, total - prompt)) if prompt else None


def _text_of(choice: Json) -> str:
    message = choice.get("delta") or choice.get("message") or {"text": choice.get("text")}
    return "".join(str(value) for key, value in message.items() if value and key != "role")


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    unfinished = b""
    async for chunk in response.content.iter_any():
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        if len(unfinished) > _MAX_BYTES:
            raise ValueError
        for line in lines:
            yield line
    yield unfinished
