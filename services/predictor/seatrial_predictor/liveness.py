"""Checks that the engine generates. A process that answers HTTP may still have a hung engine or a lost GPU."""

import asyncio
import time

import structlog

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.errors import as_seatrial_error
from seatrial_predictor.engines.port import Engine, GenerationRequest

log = structlog.get_logger()

_FRESH_SECONDS = 30
"""An engine that has worked this recently needs no probe."""
_ANSWER_SECONDS = 1
_ONE_TOKEN = GenerationRequest(
    [0], GenerationParams(temperature=0, max_output_tokens=1, stopping_words=[]), no_cache=True
)


class Liveness:
    """Probes an idle engine for one token. An engine that is making progress on other requests counts as alive."""

    def __init__(self, engine: Engine, timeout: float) -> None:
        self._engine = engine
        self._timeout = timeout
        self._probe: asyncio.Task[None] | None = None
        self._probed_at = self._failed_at = -1.0
        self._loaded_at = time.monotonic()

    async def generates(self) -> bool:
        """Return whether the engine generates. It answers within a second, so silence means a frozen process."""
        if self._failed_at > self._worked_at or time.monotonic() - self._worked_at > _FRESH_SECONDS:
            if self._probe is None or self._probe.done():
                self._probed_at = time.monotonic()
                self._probe = asyncio.create_task(self._generate())
            await asyncio.wait([self._probe], timeout=_ANSWER_SECONDS)
        waiting = self._probe is not None and not self._probe.done()
        stalled = waiting and time.monotonic() - max(self._probed_at, self._worked_at) > self._timeout
        return not stalled and self._failed_at < self._worked_at

    @property
    def _worked_at(self) -> float:
        return max(self._loaded_at, self._engine.worked_at)

    async def _generate(self) -> None:
        try:
            await self._engine.generate(_ONE_TOKEN, lambda *_: False)
        except Exception as error:
            log.error("The engine cannot generate", error=as_seatrial_error(error).message)
            self._failed_at = time.monotonic()
