"""The aiohttp application: the guards, the operations, the console's files, and one shape for every error."""

import asyncio
import mimetypes
from collections.abc import Awaitable, Callable
from functools import cache, partial
from importlib.resources import files

from aiohttp import web
from prometheus_client import Counter
from pydantic_core import to_json

from seatrial_common.contract.api import REQUEST_ID_HEADER, Error
from seatrial_common.contract.predict import MAX_REQUEST_BYTES
from seatrial_common.errors import OutageError
from seatrial_common.process.http import refuse_unknown_routes
from seatrial_common.process.probes import readiness
from seatrial_gateway.api import (
    actions,
    aliases,
    arena,
    backtests,
    erasure,
    evaluations,
    events,
    examples,
    feedback,
    inference,
    keys,
    labels,
    leaderboard,
    model_cards,
    operations,
    policy,
    reports,
    requests,
    states,
    submissions,
    usage,
    voters,
)
from seatrial_gateway.mesh.log_entry import LOG_ENTRY
from seatrial_gateway.openapi import document
from seatrial_gateway.refusals import as_http_error
from seatrial_gateway.request_records import RequestRecords
from seatrial_gateway.routing import Gateway, Operation, RequestContext
from seatrial_gateway.translations.messages_reply import is_messages_path, messages_error

_API = (
    submissions,
    actions,
    reports,
    labels,
    states,
    evaluations,
    events,
    erasure,
    inference,
    model_cards,
    feedback,
    leaderboard,
    arena,
    voters,
    aliases,
    backtests,
    keys,
    usage,
    requests,
    examples,
    operations,
    policy,
)
OPERATIONS = [each for module in _API for each in module.OPERATIONS]
_INFERENCE = {*inference.OPERATIONS, *model_cards.OPERATIONS}
_PUBLISHING = {*submissions.OPERATIONS, *actions.OPERATIONS}
REQUESTS = Counter("seatrial_gateway_requests", "Requests to the gateway.", ["route", "status"])
_requests_counter = cache(REQUESTS.labels)

_POLICY = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}

WebHandler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def application(gateway: Gateway) -> web.Application:
    records = RequestRecords(gateway, {"/arena", *(each.path for each in inference.OPERATIONS)})

    @web.middleware
    async def guarded(request: web.Request, handler: WebHandler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        route = resource.canonical if resource else ""
        entry = records.begin(request, route.rstrip("/"))
        try:
            code = None
            try:
                gateway.access.check_origin(request)
                response = await (handler(request) if resource else refuse_unknown_routes(request, handler))
            except Exception as error:
                refusal = as_http_error(error)
                response, code = refusal.response(), refusal.code
            if entry:
                entry.end(response.status, code)
        finally:  # The handler is cancelled when the client leaves.
            if entry:
                asyncio.get_running_loop().call_soon(records.publish, entry)  # After the reply has been written.
        if response.status >= 400 and is_messages_path(request.path):
            _restate_for_anthropic(response)
        _requests_counter(route, response.status).inc()
        return response

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)
        if entry := request.get(LOG_ENTRY):
            # Anthropic's client reads the second.
            response.headers.update({REQUEST_ID_HEADER: entry.id, "Request-Id": entry.id})

    async def close(_app: web.Application) -> None:
        gateway.closing.set()

    app = web.Application(client_max_size=MAX_REQUEST_BYTES, middlewares=[guarded])
    app.on_response_prepare.append(add_headers)
    app.on_shutdown.append(close)
    for each in OPERATIONS:
        for path in {each.path, each.path.rstrip("/"), each.path.rstrip("/") + "/"}:
            # An end user's name may have braces, which aiohttp's own pattern leaves out.
            app.router.add_route(each.method, path.replace("{user}", "{user:[^/]+}"), partial(_operate, gateway, each))
    app.router.add_get("/readyz", partial(_ready, gateway))
    fixed = {f"/console/{file.name}": file.read_bytes() for file in (files(__package__) / "console").iterdir()}
    fixed |= {
        "/openapi.json": to_json(document(OPERATIONS)),
        **dict.fromkeys(("/healthz", "/health"), b'{"status": "ok"}'),
    }
    for path, body in fixed.items():
        kind = "text/javascript" if path.endswith(".js") else mimetypes.guess_type(path)[0] or "application/json"
        app.router.add_get(path.replace("console/index.html", ""), partial(_fixed, body, kind))
    return app


async def _operate(gateway: Gateway, operation: Operation, request: web.Request) -> web.StreamResponse:
    caller = await gateway.access.identify(request)
    if entry := request.get(LOG_ENTRY):
        entry.has_key, entry.key = True, caller.name
    is_inference = operation in _INFERENCE
    gateway.access.admit(caller, is_inference, operation.for_apps)
    if not gateway.bus.client.is_connected and not is_inference:
        lost = OutageError(
            "bus_unreachable", "The gateway cannot reach NATS. Deployed models still answer.", "Try again."
        )
        raise gateway.bus.outage() or lost  # A full disk takes NATS down, and is the thing to say.
    if operation in _PUBLISHING and (outage := gateway.bus.outage()):
        raise outage
    if operation.admin_only:
        caller.require_admin(operation.admin_only)
    context = RequestContext(gateway, request, caller)
    answer = await operation.handler(context)
    if isinstance(answer, web.StreamResponse):
        return answer
    body = answer if isinstance(answer, bytes) else to_json(answer)
    return web.Response(status=operation.status, body=body, content_type="application/json", headers=context.headers)


async def _ready(gateway: Gateway, _request: web.Request) -> web.Response:
    return readiness(await gateway.bus.check())


async def _fixed(body: bytes, kind: str, _request: web.Request) -> web.Response:
    return web.Response(body=body, content_type=kind, charset="utf-8")


def _restate_for_anthropic(response: web.StreamResponse) -> None:
    """Put an error's body in the format of the Messages API. Its status and headers stay."""
    if isinstance(response, web.Response) and response.text:
        fault = Error.model_validate_json(response.text).error
        response.body = to_json(messages_error(response.status, fault.code, fault.message, fault.remedy))
