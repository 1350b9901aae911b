"""The inference routes. Each sends its request through `serve`, which checks that the caller may call the model."""

from collections.abc import Callable
from typing import Any, TypeVar

from aiohttp import web
from pydantic import Field, JsonValue

from seatrial_common.contract.base import R, Record
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.openai import ChatRequest, CompletionRequest
from seatrial_common.contract.predict import Cut, PredictRequest
from seatrial_common.process.http import HttpError
from seatrial_common.telemetry.inference import inference_span
from seatrial_gateway.feedback_ids import FEEDBACK_HEADER
from seatrial_gateway.hosted.upstream import note_hops
from seatrial_gateway.mesh.calls import MODEL_HEADER, InferenceCall, OpenAiCall, PredictCall, PredictResponse
from seatrial_gateway.routing import Operation, RequestContext
from seatrial_gateway.translations.messages_reply import TokenCountReply, translate_count, translate_message
from seatrial_gateway.translations.messages_request import CountTokensRequest, MessagesRequest
from seatrial_gateway.translations.replies import Translation
from seatrial_gateway.translations.responses_reply import translate_response
from seatrial_gateway.translations.responses_request import ResponsesRequest

T = TypeVar("T")


class ChatResponse(Record):
    model_input: str
    reward_input: str | None
    model_output: str
    model_name: str
    """The id of the model that answered. For a blend, that is a member's, and for an alias, never its own name."""
    feedback_id: str | None = None
    """For a thumb on this reply."""
    cut: Cut | None = Field(default=None, exclude_if=lambda cut: cut is None)
    """Set if the model did not end the reply by itself."""


async def predict(context: RequestContext) -> PredictResponse:
    """Get the model's best reply to a conversation."""
    name = context.path_id
    body = await context.inference_body(dict)
    if body.get("submission_id", name) != name:
        raise HttpError(404, "wrong_submission", f"This route serves {name}.")
    model_id, response = await serve(context, name, PredictCall(body, context.feedback_ids))
    context.headers.update({MODEL_HEADER: model_id, FEEDBACK_HEADER: response.feedback_id})
    return response


async def chat(context: RequestContext) -> ChatResponse:
    """Get the model's best reply to a conversation, in the shape of Chaiverse's chat."""
    response = await predict(context)
    shared = response.model_dump(include={"model_input", "reward_input", "feedback_id", "cut"})
    return ChatResponse(**shared, model_output=response.predictions[0], model_name=context.headers[MODEL_HEADER])


async def complete(context: RequestContext) -> web.StreamResponse:
    """Complete a prompt or a chat as OpenAI does, with a submission's id or an alias as `model`."""
    # The predictor gets the route's own path, however the client spelt it.
    resource = context.request.match_info.route.resource
    path = (resource.canonical if resource else context.request.path).rstrip("/")
    return await _complete(context, path, await _read(context, _without_log_fields))


async def create_response(context: RequestContext) -> web.StreamResponse:
    """Answer as OpenAI's Responses API does, with a submission's id or an alias as `model`."""
    return await _complete_translated(context, ResponsesRequest, translate_response)


async def create_message(context: RequestContext) -> web.StreamResponse:
    """Answer as Anthropic's Messages API does, with a submission's id or an alias as `model`."""
    return await _complete_translated(context, MessagesRequest, translate_message)


async def count_message_tokens(context: RequestContext) -> web.StreamResponse:
    """Count the tokens of the prompt that a request to `/v1/messages` would give the model."""
    return await _complete_translated(context, CountTokensRequest, translate_count)


async def _complete_translated(
    context: RequestContext, kind: type[R], translate: Callable[[R], Translation]
) -> web.StreamResponse:
    translation = await _read(context, lambda body: translate(parse(kind, body)))
    return await _complete(context, "/v1/chat/completions", translation.chat, translation)


async def _read(context: RequestContext, convert: Callable[[dict[str, JsonValue]], T]) -> T:
    """Read the body. Its record gets the name and the user first, so that it has them even if the body is refused."""

    def noting(body: dict[str, JsonValue]) -> T:
        context.entry.note(body)
        return convert(body)

    return await context.inference_body(noting)


def _without_log_fields(body: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Check `store` and `metadata`, and leave them out, or a provider would keep a copy that no erasure reaches."""
    if not isinstance(body.pop("store", False), bool):
        raise InvalidInputError("store: should be true or false")
    if not isinstance(body.pop("metadata", {}), dict):
        raise InvalidInputError("metadata: should be an object")
    return body


async def _complete(
    context: RequestContext, path: str, body: dict[str, Any], translation: Translation | None = None
) -> web.StreamResponse:
    if not isinstance(name := body.get("model"), str):
        raise InvalidInputError("model: should be a submission's id, or an alias")
    return await serve(context, name, OpenAiCall(context.request, path, body, context.feedback_ids, translation))


async def serve(context: RequestContext, name: str, inference: InferenceCall[T]) -> T:
    """Answer a request for a model, a blend or an alias, if the caller may call it."""
    await context.require_callable(name)
    note_hops(context.request.headers)
    gateway = context.gateway
    with inference_span(context.request.path, name, context.request.headers, gateway.settings.inference_trace_ratio):
        return await gateway.router.serve(name, inference, context.caller.key, context.entry)


OPERATIONS = [
    Operation("POST", "/models/{id}/predict", predict, PredictResponse, PredictRequest),
    Operation("POST", "/models/{id}/chat", chat, ChatResponse, PredictRequest),
    Operation("POST", "/v1/completions", complete, dict[str, JsonValue], CompletionRequest),
    Operation("POST", "/v1/chat/completions", complete, dict[str, JsonValue], ChatRequest),
    Operation("POST", "/v1/responses", create_response, dict[str, JsonValue], ResponsesRequest),
    Operation("POST", "/v1/messages", create_message, dict[str, JsonValue], MessagesRequest),
    Operation("POST", "/v1/messages/count_tokens", count_message_tokens, TokenCountReply, CountTokensRequest),
]
