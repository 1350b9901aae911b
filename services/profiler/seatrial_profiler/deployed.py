"""Lets the profiler measure the server that takes a model's traffic, in the times when it has none."""

import math
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

import aiohttp

from seatrial_common.contract.base import now
from seatrial_common.errors import NotReadyError
from seatrial_common.queries.servers import server_of
from seatrial_common.stages import cores
from seatrial_common.stages.claims import Kind
from seatrial_common.stages.run import Run
from seatrial_inference.predict import PredictClient, unreachable

T = TypeVar("T")

_PROBE_SECONDS = 60
_QUIET_SECONDS = 5
"""How long the server must have had no request before a sweep begins or resumes."""


class DeployedServer:
    """Watches a run's server for other users. The caller keeps it awake, and `root` is its own URL, not the run's."""

    def __init__(self, run: Run, root: str) -> None:
        self._run = run
        self._root = root
        self._run_step = cores.Measurement(run, Kind.TIMING)
        self._quiet_seconds = _QUIET_SECONDS

    async def run_while_idle(self, step: Callable[[], Awaitable[T]], /) -> T:
        """Run one step of a sweep, or raise NotReadyError if another stage or caller is using the server."""

        async def checked_step() -> T:
            await self._require_idle()
            return await step()

        return await self._run_step(checked_step)

    async def count_requests(self) -> int:
        """Return how many requests the server has answered since it started, for all its runs."""
        url = f"{self._root}/metrics"
        try:
            async with aiohttp.request(
                "GET", url, timeout=aiohttp.ClientTimeout(_PROBE_SECONDS), raise_for_status=True
            ) as reply:
                counts = re.findall(r"^seatrial_predict_requests_total\{.*\} (\S+)$", await reply.text(), re.MULTILINE)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise unreachable(f"/metrics: {str(error) or type(error).__name__}") from None
        return round(sum(map(float, counts)))

    async def _require_idle(self) -> None:
        server = await server_of(self._run.bus, self._run.id, self._run.number)
        stages = sum(expiry > now() for expiry in server.spec.holds.values()) if server else 0
        async with PredictClient(self._root) as client:
            idle = (await client.health(_PROBE_SECONDS)).get("idle_seconds", 0)
        if stages > 1 or idle <= self._quiet_seconds:  # One of the holds is the profiler's own.
            message = "The model's server is in use, and there is no GPU for another."
            raise NotReadyError("in_use", message, "Try again.", waiting="traffic", seconds=math.inf)
        self._quiet_seconds = 0  # From now on, the last request may be the profiler's.
