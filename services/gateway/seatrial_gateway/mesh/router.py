"""Chooses the model that answers a request, and the next one if that fails."""

import random
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
from aiohttp import web
from pydantic_core import from_json, to_json

from seatrial_common.contract.openai import UNLIMITED, Serving
from seatrial_common.contract.predict import PredictResponse
from seatrial_common.contract.usage import Amounts
from seatrial_common.messaging.meter import Meter
from seatrial_common.process.http import HttpError
from seatrial_gateway.feedback_ids import FEEDBACK_HEADER
from seatrial_gateway.mesh.relay import MAX_REPLY_BYTES, Relay, count_tokens
from seatrial_gateway.mesh.upstream import Upstream, UpstreamError
from seatrial_gateway.mesh.waker import Waker
from seatrial_gateway.view import Route, View

T = TypeVar("T")
Json = dict[str, Any]

ANSWERED_BY = "X-Seatrial-Model"
_OPENAI_NAMES = {"max_output_tokens": "max_tokens", "stopping_words": "stop"}
_MAX_COMPLETION_BYTES = 64 * 2**20
"""Log-probabilities take much room."""
_NOT_IN_OPENAI = ("best_of", "max_input_tokens")


@dataclass
class Ticket:
    """Whose a request is, and how it went."""

    caller: str | None = None
    alias: str | None = None
    seconds: float | None = None
    """That the reply took, without any waking."""
    broke_off: bool = False
    """Its stream failed after it had begun."""


class Router:
    def __init__(self, view: View, session: aiohttp.ClientSession) -> None:
        self.meter = Meter(view.bus.for_requests())
        self._waker = Waker(view)
        self._view = view
        self._session = session

    def answers(self, route: Route) -> bool:
        return any(upstream.available for upstream, _ in self._candidates(route))

    def offers(self, route: Route) -> bool:
        """Whether it, or a member, is in service. Unlike `answers`, that does not change with the load."""
        return any(not upstream.unhealthy for upstream, _ in self._candidates(route))

    def serving(self, route: Route) -> Serving:
        """A blend has the shortest context among its members, and no one format."""
        if route.upstream:
            return route.upstream.serving
        contexts = [upstream.serving.max_model_len or 0 for upstream, _ in self._candidates(route)]
        return Serving(max_model_len=min(contexts, default=0) or None)

    async def predict(self, route: Route, body: Json, ticket: Ticket | None = None) -> tuple[str, PredictResponse]:
        """Who answered, and what."""

        async def ask(upstream: Upstream, overrides: Json, amounts: Amounts) -> tuple[str, PredictResponse]:
            sent = {**body, "submission_id": upstream.name}
            if upstream.serving.chat_format is None:  # A predictor of the first release would refuse the field.
                sent.pop("prefer_chat_template", None)
            if overrides and isinstance(own := body.get("generation_params", {}), dict):
                sent["generation_params"] = overrides | own
            async with upstream.call(self._session, "/predict", to_json(sent), asked=sent) as answer:
                try:
                    said = PredictResponse.model_validate_json(await _read(answer))
                except ValueError:
                    raise upstream.malformed("it is not JSON with `predictions`") from None
            count_tokens(amounts, vars(said))
            return upstream.name, said

        return await self._first_to_answer(route, ask, ticket or Ticket())

    async def openai(
        self, route: Route, request: web.Request, body: Json, feedback_id: str = "", ticket: Ticket | None = None
    ) -> web.StreamResponse:
        # The predictor gets the route's own path, however the client spelt it.
        resource = request.match_info.route.resource
        path = (resource.canonical if resource else request.path).rstrip("/")
        named = (ticket and ticket.alias) or route.status.submission_id
        options = {} if body.get("stream_options") is None else body["stream_options"]
        hides_usage = body.get("stream") is True and isinstance(options, dict) and not options.get("include_usage")
        metered = {"stream_options": {**options, "include_usage": True}} if hides_usage else {}

        async def ask(upstream: Upstream, overrides: Json, amounts: Amounts) -> web.StreamResponse:
            renamed = {_OPENAI_NAMES.get(key, key): it for key, it in overrides.items() if key not in _NOT_IN_OPENAI}
            sent = {**renamed, **body, **metered, "model": upstream.name}
            limit = sent.get("max_completion_tokens", sent.get("max_tokens"))
            tokens = limit if isinstance(limit, int) and limit >= 0 else UNLIMITED
            headers = {ANSWERED_BY: upstream.name, FEEDBACK_HEADER: feedback_id}
            relay = Relay(request, headers, named if named != upstream.name else None, amounts, hides_usage)
            try:
                async with upstream.call(self._session, path, to_json(sent), tokens, sent) as answer:
                    if answer.content_type == "text/event-stream":
                        return await relay.copy(upstream, answer)
                    try:
                        if not (whole := from_json(await _read(answer, _MAX_COMPLETION_BYTES)))["choices"][0]:
                            raise ValueError
                    except (ValueError, LookupError, TypeError):
                        raise upstream.malformed("it is not JSON with `choices`") from None
                    count_tokens(amounts, whole)
                    return web.json_response({**whole, "model": named, "feedback_id": feedback_id}, headers=headers)
            except UpstreamError as failure:
                if not relay.response.prepared:
                    raise
                amounts.errors = 1
                return await relay.fail(failure)

        return await self._first_to_answer(route, ask, ticket or Ticket())

    async def _first_to_answer(
        self, route: Route, ask: Callable[[Upstream, Json, Amounts], Awaitable[T]], ticket: Ticket
    ) -> T:
        failure = None
        for upstream, overrides in self._candidates(route):
            status = self._view.roster.live.get(upstream.name, route.status)
            amounts = Amounts(requests=1)
            try:
                awake = await self._waker.awake(upstream)
                began = time.monotonic()
                answer = await ask(awake, overrides, amounts)
                ticket.seconds, ticket.broke_off = time.monotonic() - began, bool(amounts.errors)
                return answer
            except HttpError as error:
                amounts.errors = 1
                if not isinstance(failure := error, UpstreamError):
                    raise
            finally:
                self.meter.count(amounts, upstream.name, status.developer_uid, ticket.alias, ticket.caller)
        raise failure or self._nobody_to_ask(route, ticket)

    def _nobody_to_ask(self, route: Route, ticket: Ticket) -> UpstreamError:
        named = route.status.submission_id
        self.meter.count(Amounts(requests=1, errors=1), named, route.status.developer_uid, ticket.alias, ticket.caller)
        why = "has no member in service" if route.members else "gets no traffic until it has passed its safety score"
        return UpstreamError(503, "no_member" if route.members else "awaiting_score", f"{named} {why}.", retry_after=5)

    def _candidates(self, route: Route) -> Iterator[tuple[Upstream, Json]]:
        """Sorting by exponential clocks draws the members by weight, and so any subset of them too."""
        if route.upstream:
            yield route.upstream, {}
        for member in sorted(route.members, key=lambda member: random.expovariate(member.weight)):
            if (own := self._view.routes.get(member.submission_id)) and own.upstream:
                params = member.generation_params
                yield own.upstream, params.model_dump(exclude_unset=True) if params else {}


async def _read(answer: aiohttp.ClientResponse, limit: int = MAX_REPLY_BYTES) -> bytearray:
    data = bytearray()
    async for chunk in answer.content.iter_any():
        data += chunk
        if len(data) > limit:
            raise ValueError
    return data
