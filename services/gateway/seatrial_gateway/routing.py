"""Defines an API operation, and the context in which its handler runs."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_origin

from aiohttp import web
from pydantic import BaseModel, JsonValue
from pydantic_core import to_json

from seatrial_common.contract.aliases import Alias, is_alias_name
from seatrial_common.contract.api import USER_HEADER
from seatrial_common.contract.base import R
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.inbound import parse
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.stored import Stored
from seatrial_common.process.http import HttpError, read_body, read_object
from seatrial_common.queries.aliases import alias_named
from seatrial_common.queries.submissions import find_status, unknown_submission
from seatrial_gateway.access import Access, Caller
from seatrial_gateway.bodies import BodyParser
from seatrial_gateway.concealment import conceal_others
from seatrial_gateway.feedback_ids import FeedbackIds
from seatrial_gateway.mesh.log_entry import LOG_ENTRY, LogEntry
from seatrial_gateway.mesh.router import Router
from seatrial_gateway.mesh.targets import require_provider
from seatrial_gateway.privacy import is_open_to, may_call, may_see
from seatrial_gateway.settings import GatewaySettings
from seatrial_gateway.view import Route, View
from seatrial_log.log import Log
from seatrial_log.transit import Publisher
from seatrial_runtimes.port import Runtime

T = TypeVar("T")


@dataclass(frozen=True)
class Gateway:
    """The parts and the state that all requests share."""

    settings: GatewaySettings
    bus: Bus
    runtime: Runtime
    access: Access
    view: View
    router: Router
    log: Log
    records: Publisher
    """Takes rows for the request log."""
    digest_secret: bytes = field(repr=False)
    bodies: BodyParser = field(default_factory=BodyParser)
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    submissions_in_flight: Counter[str | None] = field(default_factory=Counter)
    """Each developer's submissions that are not in the view yet."""
    open_event_streams: Counter[str | None] = field(default_factory=Counter)
    """Each caller's open event streams."""
    slow_until: dict[str, float] = field(default_factory=dict)
    """Until when, on the monotonic clock, the arena draws each slow model last."""


@dataclass(frozen=True)
class RequestContext:
    """One authenticated HTTP request."""

    gateway: Gateway
    request: web.Request
    caller: Caller
    headers: dict[str, str] = field(default_factory=dict)
    """Headers to add to the response."""

    @property
    def path_id(self) -> str:
        """The submission's id, or the alias, in the request's path."""
        return self.request.match_info["id"]

    @property
    def user(self) -> str | None:
        """The caller's own end user, if the request names one."""
        return self.request.headers.get(USER_HEADER)

    @property
    def entry(self) -> LogEntry:
        """What the request log will say of this request, which must be an inference request."""
        return self.request[LOG_ENTRY]

    @property
    def feedback_ids(self) -> FeedbackIds:
        return FeedbackIds(self.gateway.digest_secret, self.caller.name)

    async def json(self, limit: int | None = None) -> dict[str, JsonValue]:
        return await read_object(self.request, limit)

    async def inference_body(self, convert: Callable[[dict[str, JsonValue]], T]) -> T:
        """Parse and convert a body that may be large, within the caller's share of the event loop."""
        return await self.gateway.bodies.parse(await read_body(self.request), self.caller.name, convert)

    async def optional_body(self, kind: type[R]) -> R:
        return parse(kind, await self.json() if self.request.body_exists else {})

    def link_next_page(self, **query: int) -> None:
        self.headers["Link"] = f'<{self.request.rel_url.update_query(query)}>; rel="next"'

    def query(self, kind: type[R]) -> R:
        """Parse the query string. A parameter that is a list may be repeated."""
        query = self.request.query
        lists = {key for key, field in kind.model_fields.items() if get_origin(field.annotation) is list}
        known = query.keys() & kind.model_fields.keys()
        return parse(kind, {key: query.getall(key) if key in lists else query[key] for key in known})

    async def status_of(self, submission_id: str) -> Stored[StatusChanged]:
        """Return a submission's status. One that the caller may not see is refused as if it did not exist."""
        stored = await find_status(self.gateway.bus, submission_id)
        if stored is None or not await may_see(self.gateway.bus, self.caller, stored.event):
            raise unknown_submission(submission_id)
        return stored

    async def own_submission(self, submission_id: str | None = None) -> StatusChanged:
        """Return the status of that submission, or of the one in the path. Refuse unless it is the caller's."""
        status = (await self.status_of(self.path_id if submission_id is None else submission_id)).event
        if not self.caller.may_manage(status):
            raise HttpError(403, "not_yours", f"{status.submission_id} is another developer's.")
        return status

    async def json_for_caller(self, value: object, about: StatusChanged) -> bytes:
        """Serialize what is known about a submission, without the names of others that the caller may not see."""
        return await conceal_others(self.gateway.bus, self.caller, about, to_json(value))

    async def alias(self, name: str) -> Alias | None:
        """Return the alias of that name, even if another replica made it only a moment ago."""
        view = self.gateway.view
        if name in view.routes or not is_alias_name(name):
            return None
        if name not in view.aliases and await alias_named(self.gateway.bus, name):
            await view.catch_up_to(await self.gateway.bus.end_of(Alias.STREAM))
        return view.aliases.get(name)

    def may_call(self, name: str) -> bool:
        return may_call(self.gateway.view, self.caller, name)

    async def require_callable(self, name: str) -> None:
        """Refuse a name that does not answer this caller. Another's private model is refused as an unknown one is."""
        if self.caller.is_app and name not in (key := self.caller.key).models:
            message = f"The key {key.name} may call only: {', '.join(key.models) or 'no model'}."
            raise HttpError(403, "model_not_allowed", message, "An admin can make a key that lists others.")
        if await self.alias(name) is None:
            await self.route_to(name)
        if not is_open_to(self.gateway.view, self.caller, name):
            raise unknown_submission(name)
        require_provider(self.gateway.view, name, self.caller.key)

    async def route_to(self, submission_id: str) -> Route:
        """Return a deployed submission's route, or refuse with 404. It does not check who may call it."""
        view = self.gateway.view
        if submission_id not in view.routes:
            stored = await self.status_of(submission_id)
            if (status := stored.event).status == "deployed":  # It has only just become so.
                await view.catch_up_to(stored.seq)
            if submission_id not in view.routes:
                raise HttpError(
                    404, "not_deployed", f"{submission_id} is {status.status}.", "Only a deployed model answers."
                )
        return view.routes[submission_id]


Handler = Callable[[RequestContext], Awaitable[object]]
"""Returns a whole response, JSON as bytes, or a value to send as JSON."""


@dataclass(frozen=True, eq=False)
class Operation:
    """A method and a path, with its handler and what the OpenAPI document says of it."""

    method: str
    path: str
    handler: Handler
    returns: Any
    """A type, or the media type of what is not JSON."""
    body: Any = None
    query: type[BaseModel] | None = None
    needs_body: bool = True
    for_apps: bool = False
    """An app key may use it, though it is no inference route."""
    status: int = 200
    """The status of its answer, unless that is a refusal."""
    admin_only: str | None = None
    """What it does, for the refusal of a caller who is not an admin."""
