"""The routes that list and describe the models in service, as OpenAI does."""

from typing import Any

from pydantic import JsonValue

from seatrial_common.contract.openai import Serving, model_card
from seatrial_common.process.http import HttpError
from seatrial_gateway.mesh.targets import answering_for
from seatrial_gateway.routing import Operation, RequestContext
from seatrial_gateway.view import Route, View


async def models(context: RequestContext) -> dict[str, Any]:
    """List the models, blends and aliases that are in service and answer the caller, as OpenAI does."""
    view = context.gateway.view
    routes = view.routes | {name: view.routes.get(answering_for(view, alias)) for name, alias in view.aliases.items()}
    routes = {name: route for name, route in routes.items() if context.may_call(name)}
    cards = [_card(view, name, route) for name, route in routes.items() if route and view.is_in_service(route)]
    return {"object": "list", "data": cards}


async def model(context: RequestContext) -> dict[str, Any]:
    """Show one model, blend or alias, as OpenAI does."""
    view = context.gateway.view
    await context.require_callable(context.path_id)
    alias = await context.alias(context.path_id)
    route = await context.route_to(answering_for(view, alias) if alias else context.path_id)
    if route.status.kind == "blend" and not view.is_in_service(route):
        raise HttpError(404, "no_member", f"{context.path_id} has no member in service.")
    return _card(view, context.path_id, route)


def _card(view: View, name: str, route: Route) -> dict[str, Any]:
    """Describe a route by its members. If they differ, it has the shortest of their contexts and no one format."""
    members = [upstream.serving for _, upstream in view.members(route)]
    shortest = Serving(max_model_len=min((member.max_model_len or 0 for member in members), default=0) or None)
    return model_card(name, int(route.status.time.timestamp()), members[0] if len(set(members)) == 1 else shortest)


OPERATIONS = [
    Operation("GET", "/v1/models", models, dict[str, JsonValue]),
    Operation("GET", "/v1/models/{id}", model, dict[str, JsonValue]),
]
