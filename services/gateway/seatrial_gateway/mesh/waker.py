"""Holds the requests for a model that sleeps, while it wakes."""

import asyncio
from contextlib import suppress

from seatrial_common.contract.events import HealthChanged
from seatrial_common.errors import SeatrialError
from seatrial_common.queries.health import ask_to_wake
from seatrial_gateway.mesh.upstream import Upstream, UpstreamError
from seatrial_gateway.view import View

_POLL_SECONDS = 0.02
_READ_SECONDS = 2
"""How long a failed request waits for NATS before it goes on to its fallback."""


class Waker:
    def __init__(self, view: View) -> None:
        self._bus = view.bus.for_requests()
        self._view = view
        self._wake_tasks: dict[str, asyncio.Task[Upstream | None]] = {}
        """The task that wakes each model. All requests for that model wait for it."""

    async def ensure_awake(self, upstream: Upstream) -> Upstream:
        """Wake a model if it sleeps, and return its connection, which is a new one if its predictor has moved."""
        name = upstream.name
        if upstream.asleep is None:
            return upstream
        if name not in self._wake_tasks:
            self._wake_tasks[name] = asyncio.create_task(self._wake(name))
            self._wake_tasks[name].add_done_callback(lambda _: self._wake_tasks.pop(name))
        with upstream.counted_as_open():
            await asyncio.wait([waking := self._wake_tasks[name]], timeout=upstream.timeout)
        if not (woken := waking.done() and waking.result()):
            raise UpstreamError(503, "waking", f"{name} was asleep, and has not woken yet.", retry_after=10)
        return woken

    async def has_gone_to_sleep(self, upstream: Upstream) -> bool:
        """Return whether a model that could not be reached is asleep, even if the view has not read that yet."""
        route = self._view.routes.get(upstream.name)
        if route and not (upstream.asleep or upstream.provider) and self._bus.client.is_connected:
            with suppress(SeatrialError, TimeoutError):
                async with asyncio.timeout(_READ_SECONDS):
                    health = await self._bus.last(HealthChanged, submission_id=upstream.name, run=route.status.run)
                if health and health.event.needs_waking:
                    await self._view.catch_up_to(health.seq)
        return upstream.asleep is not None

    async def _wake(self, name: str) -> Upstream | None:
        """Request a wake and wait for it. Return None if the model is no longer deployed or the request fails."""
        requested = None
        while (route := self._view.routes.get(name)) and route.upstream and route.upstream.asleep:
            if requested != (asleep := route.upstream.asleep):
                try:
                    await ask_to_wake(self._bus, requested := asleep)
                except SeatrialError:
                    return None
            await asyncio.sleep(_POLL_SECONDS)
        return route.upstream if route else None
