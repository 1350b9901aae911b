"""The mesh's routes. Any key may talk to any deployed model, and to any alias."""

from typing import Any, TypeVar

from aiohttp import web
from pydantic import JsonValue

from seatrial_common.contract import predict as of_the_predictor
from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.base import Record
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai import ChatRequest, CompletionRequest, model_card
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.process.http import HttpError
from seatrial_common.telemetry.inference import inference_span
from seatrial_gateway.feedback_ids import FEEDBACK_HEADER
from seatrial_gateway.mesh.router import ANSWERED_BY, Ticket
from seatrial_gateway.mesh.splitter import Asking
from seatrial_gateway.routing import Call, Operation, reply
from seatrial_gateway.view import Route

T = TypeVar("T")


class ChatResponse(Record):
    model_input: str
    reward_input: str | None
    model_output: str
    model_name: str
    """The id of the model that answered. For a blend, that is a member's, and for an alias, never its own name."""
    feedback_id: str | None = None
    """For a thumb on this reply."""


class PredictResponse(of_the_predictor.PredictResponse):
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


async def _ask(call: Call) -> tuple[str, PredictResponse]:
    target = await _target(call, call.named)
    body = await call.json()
    if body.get("submission_id", call.named) != call.named:
        raise HttpError(404, "wrong_submission", f"This route serves {call.named}.")

    async def ask(route: Route, ticket: Ticket) -> tuple[str, PredictResponse]:
        member, answer = await call.gateway.router.predict(route, body, ticket)
        return member, PredictResponse(
            **vars(answer), feedback_id=call.gateway.feedback_ids.new(route.status.submission_id)
        )

    return await _answer(call, target, Asking(call.caller.name, call.user, ask, ask))


async def complete(call: Call) -> web.StreamResponse:
    """As OpenAI's, with a submission's id or an alias as `model`."""
    body = await call.json()
    if not isinstance(named := body.get("model"), str):
        raise InvalidInputError("model: should be a submission's id, or an alias")
    router = call.gateway.router

    async def ask(route: Route, ticket: Ticket) -> web.StreamResponse:
        feedback_id = call.gateway.feedback_ids.new(route.status.submission_id)
        return await router.openai(route, call.request, body, feedback_id, ticket)

    async def copy(route: Route, ticket: Ticket) -> object:
        unstreamed = {key: body[key] for key in body.keys() - {"stream", "stream_options"}}
        return await router.openai(route, call.request, unstreamed, ticket=ticket)

    user = call.user or (given if isinstance(given := body.get("user"), str) else None)
    return await _answer(call, await _target(call, named), Asking(call.caller.name, user or None, ask, copy))


async def _target(call: Call, named: str) -> Alias | Route:
    return await call.alias(named) or await call.route_to(named)


async def _answer(call: Call, target: Alias | Route, asking: Asking[T]) -> T:
    gateway = call.gateway
    named = target.name if isinstance(target, Alias) else target.status.submission_id
    with inference_span(call.request.path, named, call.request.headers, gateway.settings.inference_trace_ratio):
        if isinstance(target, Alias):  # It may have moved while the body came.
            return await gateway.splitter.answer(gateway.view.aliases.get(named, target), asking)
        return await asking.ask(target, Ticket(asking.caller))


async def models(call: Call) -> dict[str, Any]:
    """List what has traffic, as OpenAI does: the models, the blends and the aliases."""
    view = call.gateway.view
    routes = view.routes | {name: view.routes.get(alias.serving[0]) for name, alias in view.aliases.items()}
    cards = [_card(call, name, it) for name, it in routes.items() if it and call.gateway.router.offers(it)]
    return {"object": "list", "data": cards}


async def model(call: Call) -> dict[str, Any]:
    """Show one of those."""
    alias = await call.alias(call.named)
    route = await call.route_to(alias.serving[0] if alias else call.named)
    if route.members and not call.gateway.router.offers(route):
        raise HttpError(404, "no_member", f"{call.named} has no member in service.")
    return _card(call, call.named, route)


def _card(call: Call, name: str, route: Route) -> dict[str, Any]:
    return model_card(name, int(route.status.time.timestamp()), call.gateway.router.serving(route))


OPERATIONS = [
    Operation("POST", "/models/{id}/predict", predict, PredictResponse, PredictRequest),
    Operation("POST", "/models/{id}/chat", chat, ChatResponse, PredictRequest),
    Operation("GET", "/v1/models", models, dict[str, JsonValue]),
    Operation("GET", "/v1/models/{id}", model, dict[str, JsonValue]),
    Operation("POST", "/v1/completions", complete, dict[str, JsonValue], CompletionRequest),
    Operation("POST", "/v1/chat/completions", complete, dict[str, JsonValue], ChatRequest),
]
