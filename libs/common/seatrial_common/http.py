"""How our HTTP servers read a body and refuse a request."""

from aiohttp import web
from pydantic import JsonValue

from seatrial_common.contract.inbound import load_object


class Refusal(Exception):
    def __init__(
        self, status: int, code: str, message: str, remedy: str | None = None, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message, self.remedy, self.retry_after = status, code, message, remedy, retry_after

    def response(self) -> web.Response:
        headers = {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}
        return web.json_response(error_body(self.code, self.message, self.remedy), status=self.status, headers=headers)


def error_body(code: str, message: str, remedy: str | None = None) -> dict[str, dict[str, str]]:
    """The shape that OpenAI's clients read too."""
    return {"error": {"code": code, "type": code, "message": message, **({"remedy": remedy} if remedy else {})}}


async def read_object(request: web.Request, limit: int | None = None) -> dict[str, JsonValue]:
    limit = limit or request.client_max_size
    try:
        if (request.content_length or 0) <= limit and len(data := await request.read()) <= limit:
            return load_object(data, limit)
    except web.HTTPRequestEntityTooLarge:
        pass
    raise Refusal(413, "too_large", f"The body is over the limit of {limit} bytes.")
