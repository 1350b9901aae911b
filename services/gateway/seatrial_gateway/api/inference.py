"""The mesh's routes. Any key may talk to any deployed model."""

from contextlib import AbstractContextManager
from typing import Any

from aiohttp import web
from pydantic import JsonValue

from seatrial_common.contract.base import Record
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai import ChatRequest, CompletionRequest, model_card
from seatrial_common.contract.predict import PredictRequest, PredictResponse
from seatrial_common.process.http import HttpError
from seatrial_common.telemetry.inference import inference_span
from seatrial_gateway.feedback_ids import FEEDBACK_HEADER
from seatrial_gateway.mesh.router import ANSWERED_BY
from seatrial_gateway.routing import Call, Operation, reply
from seatrial_gateway.view import Route


class ChatResponse(Record):
    model_input: str
    reward_input: str | None
    model_output: str
    model_name: str
    """The id of the model that answered. For a blend, that is a member's."""
    feedback_id: str | None = None
    """For a thumb on this reply."""


class Predicted(PredictResponse):
    feedback_id: str
    """For a thumb on this reply."""


async def predict(call: Call) -> web.Response:
    """Get the model's best reply to a conversation."""
    member, answer = await _ask(call)
    return reply(answer, {ANSWERED_BY: member, FEEDBACK_HEADER: answer.feedback_id})


async def chat(call: Call) -> web.Response:
    """The same, in the shape of Chaiverse's chat."""
    member, answer = await _ask(call)
    kept = answer.model_dump(include={"model_input", "reward_input", "feedback_id"})
    said = ChatResponse(**kept, model_output=answer.predictions[0], model_name=member)
    return reply(said, {ANSWERED_BY: member, FEEDBACK_HEADER: answer.feedback_id})


async def _ask(call: Call) -> tuple[str, Predicted]:
    route = await call.route_to(call.named)
    body = await call.json()
    if body.get("submission_id", call.named) != call.named:
        raise HttpError(404, "wrong_submission", f"This route serves {call.named}.")
    with _traced(call, route):
        member, answer = await call.gateway.router.predict(route, body)
    return member, Predicted(**vars(answer), feedback_id=call.gateway.feedback_ids.new(call.named))


async def complete(call: Call) -> web.StreamResponse:
    """As OpenAI's, with a submission's id as `model`."""
    body = await call.json()
    if not isinstance(named := body.get("model"), str):
        raise InvalidInputError("model: should be a submission's id")
    route = await call.route_to(named)
    with _traced(call, route):
        return await call.gateway.router.openai(route, call.request, body, call.gateway.feedback_ids.new(named))


def _traced(call: Call, route: Route) -> AbstractContextManager[None]:
    ratio = call.gateway.settings.inference_trace_ratio
    return inference_span(call.request.path, route.status.submission_id, call.request.headers, ratio)


async def models(call: Call) -> dict[str, Any]:
    """List what has traffic, as OpenAI does."""
    offered = filter(call.gateway.router.offers, call.gateway.view.routes.values())
    return {"object": "list", "data": [_card(call, route) for route in offered]}


async def model(call: Call) -> dict[str, Any]:
    """Show one of those."""
    route = await call.route_to(call.named)
    if route.members and not call.gateway.router.offers(route):
        raise HttpError(404, "no_member", f"{call.named} has no member in service.")
    return _card(call, route)


def _card(call: Call, route: Route) -> dict[str, Any]:
    return model_card(
        route.status.submission_id, int(route.status.time.timestamp()), call.gateway.router.serving(route)
    )


OPERATIONS = [
    Operation("POST", "/models/{id}/predict", predict, Predicted, PredictRequest),
    Operation("POST", "/models/{id}/chat", chat, ChatResponse, PredictRequest),
    Operation("GET", "/v1/models", models, dict[str, JsonValue]),
    Operation("GET", "/v1/models/{id}", model, dict[str, JsonValue]),
    Operation("POST", "/v1/completions", complete, dict[str, JsonValue], CompletionRequest),
    Operation("POST", "/v1/chat/completions", complete, dict[str, JsonValue], ChatRequest),
]
