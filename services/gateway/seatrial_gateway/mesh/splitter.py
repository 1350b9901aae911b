"""Sends an alias's request to its incumbent or to its canary."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from seatrial_common.contract.aliases import Alias, Canary
from seatrial_common.process.http import HttpError
from seatrial_gateway.mesh.router import Ticket
from seatrial_gateway.mesh.tally import Tally
from seatrial_gateway.mesh.upstream import UpstreamError
from seatrial_gateway.view import Route, View

T = TypeVar("T")

_MOST_COPIES = 64
"""Open at once, to each shadow. One that cannot keep up gets fewer."""


@dataclass(frozen=True)
class Asking(Generic[T]):
    """One request, in a form that can be put to any model."""

    caller: str | None
    user: str | None
    ask: Callable[[Route, Ticket], Awaitable[T]]
    copy: Callable[[Route, Ticket], Awaitable[object]]
    """The same, with nothing sent to the client."""


class Splitter:
    def __init__(self, view: View) -> None:
        self._view = view
        self.tally = Tally(view)
        self._copies: dict[str, set[asyncio.Task[None]]] = {}

    async def answer(self, alias: Alias, asking: Asking[T]) -> T:
        canary = alias.canary
        if canary and (candidate := self._view.routes.get(canary.submission_id)):
            if not canary.steps:
                self._send_a_copy(alias, canary, candidate, asking)
            elif canary.takes(asking.user) if asking.user else random.random() * 100 < canary.percent:
                return await self._by_the_candidate(alias, canary, candidate, asking)
        ticket = Ticket(asking.caller, alias.name)
        try:
            answer = await self._by_the_incumbent(alias, asking, ticket)
        except UpstreamError:
            self._count(canary, asking, None, of_candidate=False)
            raise
        self._count(canary, asking, ticket, of_candidate=False)
        return answer

    async def _by_the_incumbent(self, alias: Alias, asking: Asking[T], ticket: Ticket) -> T:
        if (route := self._view.routes.get(alias.serving[0])) is None:
            message = f"{alias.name} points to {alias.submission_id}, which is not deployed."
            raise UpstreamError(503, "alias_unavailable", message, "Roll it back, or promote another.", retry_after=10)
        try:
            return await asking.ask(route, ticket)
        except UpstreamError as failure:
            stand_in = self._stand_in(alias) if failure.code == "waking" else None
            if stand_in is None:
                raise
        return await asking.ask(stand_in, ticket)

    def _stand_in(self, alias: Alias) -> Route | None:
        """What the alias has just left, so that no request fails while the other is slow to wake."""
        return self._view.routes.get(self._view.just_left(alias.name) or "")

    async def _by_the_candidate(self, alias: Alias, canary: Canary, route: Route, asking: Asking[T]) -> T:
        """What it fails goes to the incumbent. A refusal counts against it only if the incumbent takes the request."""
        try:
            answer = await asking.ask(route, ticket := Ticket(asking.caller, alias.name))
        except HttpError as error:
            if (has_failed := isinstance(error, UpstreamError)) and error.code != "waking":
                self._count(canary, asking, None, of_candidate=True)
            answer = await self._by_the_incumbent(alias, asking, Ticket(asking.caller, alias.name))
            if not has_failed:
                self._count(canary, asking, None, of_candidate=True)
        else:
            self._count(canary, asking, ticket, of_candidate=True)
        return answer

    def _send_a_copy(self, alias: Alias, canary: Canary, route: Route, asking: Asking[T]) -> None:
        async def mirror() -> None:
            with suppress(HttpError):
                try:
                    await asking.copy(route, ticket := Ticket(None, alias.name))
                except UpstreamError:
                    self._count(canary, asking, None, of_candidate=True)
                else:
                    self._count(canary, asking, ticket, of_candidate=True)

        if len(copies := self._copies.setdefault(alias.name, set())) < _MOST_COPIES:
            copies.add(task := asyncio.create_task(mirror()))
            task.add_done_callback(copies.discard)

    def _count(self, canary: Canary | None, asking: Asking[T], answered: Ticket | None, *, of_candidate: bool) -> None:
        if canary:
            seconds = answered.seconds if answered and not answered.broke_off else None
            self.tally.count(canary, asking.user, of_candidate=of_candidate, seconds=seconds)
