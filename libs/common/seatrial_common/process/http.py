"""How our HTTP servers read a body and refuse a request."""

import asyncio
from contextlib import nullcontext

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import JsonValue

from seatrial_common.contract.inbound import load_object
from seatrial_common.process.slow_clients import CLIENT_SECONDS, guard_of


class HttpError(Exception):
    """A refusal of a request, which `response` turns into our JSON error."""

    def __init__(
        self, status: int, code: str, message: str, remedy: str | None = None, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.remedy = remedy
        self.retry_after = retry_after

    def response(self) -> web.Response:
        headers = {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}
        body = error_body(self.code, self.message, self.remedy)
        response = web.json_response(body, status=self.status, headers=headers)
        if self.status == 408:
            response.force_close()
        return response


def error_body(code: str, message: str, remedy: str | None = None) -> dict[str, dict[str, str]]:
    """Return an error's JSON body, in a shape that OpenAI's clients also read."""
    return {"error": {"code": code, "type": code, "message": message, **({"remedy": remedy} if remedy else {})}}


@web.middleware
async def refuse_unknown_routes(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answer a request that matches no route with an error that names its method and path.

    Under `/v1/` an unknown route gets 400, because LangChain and other clients report any 404 there as a missing model.
    """
    if (unmatched := request.match_info.http_exception) is None:
        return await handler(request)
    route = f"{request.method} {request.rel_url.raw_path[:200]}"
    if allowed := unmatched.headers.get("Allow"):
        response = HttpError(405, "method_not_allowed", f"There is no route {route}.", f"Use {allowed}.").response()
        response.headers["Allow"] = allowed
        return response
    if "v1" not in request.rel_url.parts:
        return HttpError(404, "not_found", f"There is no route {route}.", "Check the URL.").response()
    if request.method == "GET" and (model := request.path.partition("/v1/models/")[2]):  # A name with a slash.
        return HttpError(404, "unknown_submission", f"No submission is named {model[:64]}.").response()
    remedy = "Check the base URL, which should end in /v1, and use a route such as POST /v1/chat/completions."
    return HttpError(400, "unknown_route", f"There is no route {route}.", remedy).response()


async def read_object(request: web.Request, limit: int | None = None) -> dict[str, JsonValue]:
    """Read the request's body as a JSON object, refusing one that is over `limit` bytes or too slow to arrive."""
    return load_object(await read_body(request, limit), limit or request.client_max_size)


async def read_body(request: web.Request, limit: int | None = None) -> bytes:
    """Read the request's body, refusing one that is over `limit` bytes or too slow to arrive."""
    limit = limit or request.client_max_size
    guard = guard_of(request)
    seconds = guard.seconds if guard else CLIENT_SECONDS
    try:
        async with nullcontext() if request.content.is_eof() else asyncio.timeout(seconds):
            if (request.content_length or 0) <= limit and len(data := await request.read()) <= limit:
                return data
    except web.HTTPRequestEntityTooLarge:
        pass
    except TimeoutError:
        request.content.feed_eof()  # Or aiohttp would keep the connection ten seconds more, to read the rest.
        raise HttpError(408, "request_timeout", f"The body did not arrive within {seconds:g} s.") from None
    except web.RequestPayloadError:
        raise HttpError(400, "invalid_request", "The body is not in the encoding that its headers name.") from None
    raise HttpError(413, "too_large", f"The body is over the limit of {limit} bytes.")
