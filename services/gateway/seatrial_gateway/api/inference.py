"""The inference routes. Each sends its request through `serve`, which checks that the caller may call the model."""

from collections.abc import Callable
from typing import Any, TypeVar

from aiohttp import web
from pydantic import Field, JsonValue

from seatrial_common.contract.base import R, Record
from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.openai import ChatRequest, CompletionRequest, Serving, model_card
from seatrial_common.contract.predict import Cut, PredictRequest
from seatrial_common.process.http import HttpError
from seatrial_common.telemetry.inference import inference_span
from seatrial_gateway.feedback_ids import FEEDBACK_HEADER
from seatrial_gateway.hosted.upstream import note_hops
from seatrial_gateway.mesh.calls import MODEL_HEADER, InferenceCall, OpenAiCall, PredictCall, PredictResponse
from seatrial_gateway.mesh.targets import answering_for
from seatrial_gateway.routing import Call, Operation
from seatrial_gateway.translations.messages_reply import TokenCountReply, translate_count, translate_message
from seatrial_gateway.translations.messages_request import CountTokensRequest, MessagesRequest
from seatrial_gateway.translations.replies import Translation
from seatrial_gateway.translations.responses_reply import translate_response
from seatrial_gateway.translations.responses_request import ResponsesRequest
from seatrial_gateway.view import Route, View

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


async def predict(call: Call) -> PredictResponse:
    """Get the model's best reply to a conversation."""
    name = call.path_id
    body = await call.inference_body(dict)
    if body.get("submission_id", name) != name:
        raise HttpError(404, "wrong_submission", f"This route serves {name}.")
    model_id, response = await serve(call, name, PredictCall(body, call.feedback_ids))
    call.headers.update({MODEL_HEADER: model_id, FEEDBACK_HEADER: response.feedback_id})
    return response


async def chat(call: Call) -> ChatResponse:
    """Get the model's best reply to a conversation, in the shape of Chaiverse's chat."""
    response = await predict(call)
    shared = response.model_dump(include={"model_input", "reward_input", "feedback_id", "cut"})
    return ChatResponse(**shared, model_output=response.predictions[0], model_name=call.headers[MODEL_HEADER])


async def complete(call: Call) -> web.StreamResponse:
    """Complete a prompt or a chat as OpenAI does, with a submission's id or an alias as `model`."""
    # The predictor gets the route's own path, however the client spelt it.
    resource = call.request.match_info.route.resource
    path = (resource.canonical if resource else call.request.path).rstrip("/")
    return await _complete(call, path, await _read(call, _without_log_fields))


async def create_response(call: Call) -> web.StreamResponse:
    """Answer as OpenAI's Responses API does, with a submission's id or an alias as `model`."""
    return await _complete_translated(call, ResponsesRequest, translate_response)


async def create_message(call: Call) -> web.StreamResponse:
    """Answer as Anthropic's Messages API does, with a submission's id or an alias as `model`."""
    return await _complete_translated(call, MessagesRequest, translate_message)


async def count_message_tokens(call: Call) -> web.StreamResponse:
    """Count the tokens of the prompt that a request to `/v1/messages` would give the model."""
    return await _complete_translated(call, CountTokensRequest, translate_count)


async def _complete_translated(call: Call, kind: type[R], translate: Callable[[R], Translation]) -> web.StreamResponse:
    translation = await _read(call, lambda body: translate(parse(kind, body)))
    return await _complete(call, "/v1/chat/completions", translation.chat, translation)


async def _read(call: Call, convert: Callable[[dict[str, JsonValue]], T]) -> T:
    """Read the body. Its record gets the name and the user first, so that it has them even if the body is refused."""

    def noting(body: dict[str, JsonValue]) -> T:
        call.entry.note(body)
        return convert(body)

    return await call.inference_body(noting)


def _without_log_fields(body: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """Check `store` and `metadata`, and leave them out, or a provider would keep a copy that no erasure reaches."""
    if not isinstance(body.pop("store", False), bool):
        raise InvalidInputError("store: should be true or false")
    if not isinstance(body.pop("metadata", {}), dict):
        raise InvalidInputError("metadata: should be an object")
    return body


async def _complete(
    call: Call, path: str, body: dict[str, Any], translation: Translation | None = None
) -> web.StreamResponse:
    if not isinstance(name := body.get("model"), str):
        raise InvalidInputError("model: should be a submission's id, or an alias")
    return await serve(call, name, OpenAiCall(call.request, path, body, call.feedback_ids, translation))


async def serve(call: Call, name: str, inference: InferenceCall[T]) -> T:
    """Answer a request for a model, a blend or an alias, if the caller may call it."""
    await call.require_callable(name)
    note_hops(call.request.headers)
    gateway = call.gateway
    with inference_span(call.request.path, name, call.request.headers, gateway.settings.inference_trace_ratio):
        return await gateway.router.serve(name, inference, call.caller.key, call.entry)


async def models(call: Call) -> dict[str, Any]:
    """List the models, blends and aliases that are in service and answer the caller, as OpenAI does."""
    view = call.gateway.view
    routes = view.routes | {name: view.routes.get(answering_for(view, alias)) for name, alias in view.aliases.items()}
    routes = {name: route for name, route in routes.items() if call.may_call(name)}
    cards = [_card(view, name, route) for name, route in routes.items() if route and view.is_in_service(route)]
    return {"object": "list", "data": cards}


async def model(call: Call) -> dict[str, Any]:
    """Show one model, blend or alias, as OpenAI does."""
    view = call.gateway.view
    await call.require_callable(call.path_id)
    alias = await call.alias(call.path_id)
    route = await call.route_to(answering_for(view, alias) if alias else call.path_id)
    if route.status.kind == "blend" and not view.is_in_service(route):
        raise HttpError(404, "no_member", f"{call.path_id} has no member in service.")
    return _card(view, call.path_id, route)


def _card(view: View, name: str, route: Route) -> dict[str, Any]:
    """Describe a route by its members. If they differ, it has the shortest of their contexts and no one format."""
    members = [upstream.serving for _, upstream in view.members(route)]
    shortest = Serving(max_model_len=min((member.max_model_len or 0 for member in members), default=0) or None)
    return model_card(name, int(route.status.time.timestamp()), members[0] if len(set(members)) == 1 else shortest)


OPERATIONS = [
    Operation("POST", "/models/{id}/predict", predict, PredictResponse, PredictRequest),
    Operation("POST", "/models/{id}/chat", chat, ChatResponse, PredictRequest),
    Operation("GET", "/v1/models", models, dict[str, JsonValue]),
    Operation("GET", "/v1/models/{id}", model, dict[str, JsonValue]),
    Operation("POST", "/v1/completions", complete, dict[str, JsonValue], CompletionRequest),
    Operation("POST", "/v1/chat/completions", complete, dict[str, JsonValue], ChatRequest),
    Operation("POST", "/v1/responses", create_response, dict[str, JsonValue], ResponsesRequest),
    Operation("POST", "/v1/messages", create_message, dict[str, JsonValue], MessagesRequest),
    Operation("POST", "/v1/messages/count_tokens", count_message_tokens, TokenCountReply, CountTokensRequest),
]
