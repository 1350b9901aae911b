"""The two kinds of request that a predictor takes, each in a form that can be sent to any target."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import aiohttp
from aiohttp import web
from pydantic_core import from_json, to_json

from seatrial_common.contract import predict
from seatrial_common.contract.api import PROMPT_TOKENS_HEADER
from seatrial_common.contract.openai import UNLIMITED
from seatrial_common.contract.openai_fields import with_openai_names, without_template_variables
from seatrial_gateway.feedback_ids import FEEDBACK_HEADER, FeedbackIds
from seatrial_gateway.mesh.record import Attempt
from seatrial_gateway.mesh.relay import MAX_REPLY_BYTES, Relay, TranslatingRelay, count_tokens
from seatrial_gateway.mesh.targets import Target
from seatrial_gateway.mesh.token_bounds import most_openai_tokens, most_predict_tokens
from seatrial_gateway.mesh.upstream import Upstream, UpstreamError, UpstreamResponse, read_at_most
from seatrial_gateway.translations.replies import ReplyWriter, Translation

T_co = TypeVar("T_co", covariant=True)

MODEL_HEADER = "X-Seatrial-Model"
"""Names the model that answered."""
IGNORED_TOOLS_HEADER = "X-Seatrial-Ignored-Tools"
"""Lists the types of the built-in tools that were left out of a request."""

_NOT_IN_OPENAI = ("best_of", "max_input_tokens")
_NOT_CONTENT = ("model", "stream", "stream_options", "user", "safety_identifier")
"""The fields of a request that its record has as columns."""
_MAX_COMPLETION_BYTES = 64 * 2**20
"""Log-probabilities take much room."""


class InferenceCall(Protocol[T_co]):
    @property
    def body(self) -> dict[str, Any]: ...

    async def send(self, session: aiohttp.ClientSession, upstream: Upstream, attempt: Attempt) -> T_co:
        """Call one predictor, and count the reply's tokens in the attempt."""

    def for_shadow(self) -> "InferenceCall[object]":
        """Return the same request in a form that writes nothing to the client."""

    def for_log(self) -> dict[str, Any] | None:
        """Return the request as a chat or completion request that any model could be sent, if it has such a form."""

    def most_tokens(self, upstream: Upstream, target: Target) -> int:
        """Return the most tokens that the prompt and the reply can have together."""


class PredictResponse(predict.PredictResponse):
    feedback_id: str
    """For a thumb on this reply."""


@dataclass(frozen=True)
class PredictCall:
    """A request to `/predict`. Its result is the id of the model that answered, and the reply."""

    body: dict[str, Any]
    feedback_ids: FeedbackIds

    async def send(
        self, session: aiohttp.ClientSession, upstream: Upstream, attempt: Attempt
    ) -> tuple[str, PredictResponse]:
        body = {**self.body, "submission_id": upstream.name}
        if attempt.target.params and isinstance(own := body.get("generation_params", {}), dict):
            body["generation_params"] = attempt.target.params | own
        async with upstream.call(session, "/predict", body) as response:
            try:
                reply = predict.PredictResponse.model_validate_json(await read_at_most(response, MAX_REPLY_BYTES))
            except ValueError:
                raise upstream.malformed("it is not JSON with `predictions`") from None
        count_tokens(attempt.usage, vars(reply))
        if attempt.transcript:
            reason = "length" if reply.cut and reply.cut.cause != "stopping_word" else "stop"
            attempt.transcript.read({"choices": [{"text": reply.predictions[0], "finish_reason": reason}]})
        feedback_id = self.feedback_ids.new(attempt.target.submission_id, attempt.request_id)
        return upstream.name, PredictResponse(**vars(reply), feedback_id=feedback_id)

    def for_shadow(self) -> Self:
        return self

    def for_log(self) -> dict[str, Any] | None:
        try:
            request = predict.PredictRequest.model_validate(self.body)
        except ValueError:
            return None
        persona = "\n".join(filter(None, [request.memory, request.prompt]))
        messages = [{"role": "system", "content": persona}] if persona else []
        for speaker, turn in zip(request.speakers(), request.chat_history, strict=True):
            named = {"name": turn.sender[:256]} if speaker == "other" else {}
            messages.append({"role": "assistant" if speaker == "bot" else "user", "content": turn.message, **named})
        return {"messages": messages, **_as_openai(self.body.get("generation_params", {}))}

    def most_tokens(self, upstream: Upstream, target: Target) -> int:
        untruncated = len(to_json([self.body, upstream.system_prompt])) if upstream.provider else 0
        return untruncated + most_predict_tokens(self.body, upstream.generation_params, target.params)


@dataclass(frozen=True)
class OpenAiCall:
    """A request to one of OpenAI's routes. The reply's `model` is the name that the client asked for."""

    request: web.Request
    path: str
    body: dict[str, Any]
    feedback_ids: FeedbackIds
    translation: Translation | None = None
    """Set if the client speaks another API. `body` is then its request as a chat request."""

    async def send(self, session: aiohttp.ClientSession, upstream: Upstream, attempt: Attempt) -> web.StreamResponse:
        body = {**_as_openai(attempt.target.params), **self.body, "model": upstream.name}
        if self.translation and upstream.provider:
            body = without_template_variables(body)
        # A stream's tokens are counted from its usage event, so ask for one even if the client has not.
        options = {} if body.get("stream_options") is None else body["stream_options"]
        hides_usage = body.get("stream") is True and isinstance(options, dict) and not options.get("include_usage")
        if hides_usage:
            body["stream_options"] = {**options, "include_usage": True}
        limit = body.get("max_completion_tokens", body.get("max_tokens"))
        reply_tokens = limit if isinstance(limit, int) and limit >= 0 else UNLIMITED

        name = self.body["model"]
        feedback_id = self.feedback_ids.new(attempt.target.submission_id, attempt.request_id)
        headers = {MODEL_HEADER: upstream.name, FEEDBACK_HEADER: feedback_id}
        if self.translation and self.translation.ignored_tools:
            headers[IGNORED_TOOLS_HEADER] = ", ".join(dict.fromkeys(self.translation.ignored_tools))
        writer = self.translation.new_writer() if self.translation else None
        relay = (
            TranslatingRelay(self.request, headers, attempt, writer, upstream.name)
            if writer
            else Relay(self.request, headers, name if name != upstream.name else None, attempt, hides_usage)
        )
        try:
            async with upstream.call(session, self.path, body, reply_tokens) as response:
                if response.content_type == "text/event-stream":
                    attempt.usage.prompt_tokens = _prompt_tokens(response)
                    return await relay.copy(upstream, response)
                completion = await _read_completion(upstream, response)
                reply = _translate(upstream, writer, completion) if writer else None
        except UpstreamError as error:
            if not relay.response.prepared:
                attempt.usage.prompt_tokens = 0
                raise
            attempt.error = error  # The client has had part of this reply, so no other target can take over.
            return await relay.fail(error)
        if not (self.translation and self.translation.only_counts):
            count_tokens(attempt.usage, completion)
        if attempt.transcript:
            attempt.transcript.read(completion)
        data = to_json(reply or {**completion, "model": name, "feedback_id": feedback_id})
        return web.Response(body=data, headers={**headers, "Content-Type": "application/json; charset=utf-8"})

    def for_shadow(self) -> Self:
        return replace(self, body={key: self.body[key] for key in self.body.keys() - {"stream", "stream_options"}})

    def for_log(self) -> dict[str, Any] | None:
        if self.translation and self.translation.only_counts:
            return None
        return {key: value for key, value in self.body.items() if key not in _NOT_CONTENT}

    def most_tokens(self, upstream: Upstream, target: Target) -> int:
        return most_openai_tokens(self.body, upstream.context) + len((upstream.system_prompt or "").encode())


def _as_openai(params: dict[str, Any]) -> dict[str, Any]:
    """Return the generation parameters that OpenAI's routes also have, under their names there."""
    return with_openai_names({key: value for key, value in params.items() if key not in _NOT_IN_OPENAI})


def _prompt_tokens(response: UpstreamResponse) -> int:
    count = response.headers.get(PROMPT_TOKENS_HEADER, "")
    return int(count) if count.isdecimal() else 0


async def _read_completion(upstream: Upstream, response: UpstreamResponse) -> dict[str, Any]:
    try:
        completion: dict[str, Any] = from_json(await read_at_most(response, _MAX_COMPLETION_BYTES))
        if not completion["choices"][0]:
            raise ValueError
    except (ValueError, LookupError, TypeError):
        raise upstream.malformed("it is not JSON with `choices`") from None
    return completion


def _translate(upstream: Upstream, writer: ReplyWriter, completion: dict[str, Any]) -> dict[str, Any]:
    try:
        return writer.whole(completion)
    except ValueError:
        raise upstream.malformed("it is not a chat completion") from None
