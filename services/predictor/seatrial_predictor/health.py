"""A server's health report: whether its engine generates, and for how long it has had no request."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from seatrial_common.settings import load
from seatrial_predictor.engines.port import Engine
from seatrial_predictor.liveness import Liveness
from seatrial_predictor.settings import PredictorSettings


class ServerHealth:
    """Tracks a server's open requests and idle time, and answers `/healthz`."""

    def __init__(self) -> None:
        self._liveness: Liveness | None = None
        self._open = 0
        self._used_at: float | None = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Count the server as busy until the block ends."""
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1
            self._used_at = time.monotonic()

    async def report(self, engine: Engine | None, submission_id: str | None) -> web.Response:
        status = "loading"
        if engine:
            self._used_at = self._used_at or time.monotonic()
            self._liveness = self._liveness or Liveness(engine, load(PredictorSettings).engine_timeout)
            status = "ok" if all(await asyncio.gather(engine.is_healthy(), self._liveness.generates())) else "down"
        idle = 0 if self._open or self._used_at is None else time.monotonic() - self._used_at
        body = {"status": status, "submission_id": submission_id, "generates": status == "ok", "idle_seconds": idle}
        return web.json_response(body, status=200 if status == "ok" else 503)
