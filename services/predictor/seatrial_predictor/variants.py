"""The runs that are attached to a shared server. Each is loaded on its first request.

A run is attached for as long as its record is in S3, so nothing that a client sends can attach or release one.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from seatrial_common.contract.predict import PredictorConfig, variant_uri
from seatrial_common.errors import SeatrialError, as_seatrial_error
from seatrial_common.records.converters import read_record
from seatrial_common.settings import StoreSettings, load
from seatrial_common.storage.store import Store
from seatrial_predictor.health import ServerHealth
from seatrial_predictor.routes import RunRoutes

if TYPE_CHECKING:
    from seatrial_predictor.assembly import Model

log = structlog.get_logger()

RECHECK_SECONDS = 30.0
_TRIES = 2


@dataclass
class _LoadedRun:
    routes: RunRoutes
    resources: AsyncExitStack
    open_requests: int = 0
    is_released: bool = False

    async def release(self) -> None:
        """Refuse new requests, and free the run's memory once the open ones have finished."""
        self.is_released = True
        await self.close_if_unused()

    async def close_if_unused(self) -> None:
        if self.is_released and not self.open_requests:
            await asyncio.shield(self.resources.aclose())


class AttachedRuns:
    """Loads a shared server's runs on demand, and releases those that have been detached."""

    def __init__(self, prefix: str, model: "Model", health: ServerHealth) -> None:
        self.model = model
        self._prefix = prefix
        self._health = health
        self._store = Store(load(StoreSettings), _TRIES)
        self._loads: dict[str, asyncio.Task[_LoadedRun | None]] = {}

    @asynccontextmanager
    async def using(self, name: str) -> AsyncIterator[RunRoutes | None]:
        """Yield a run's routes, or None if it is not attached. The run stays loaded until the block ends."""
        if name not in self._loads:
            self._loads[name] = asyncio.create_task(self._load(name))
        run = await asyncio.shield(self._loads[name])
        if run is None or run.is_released:
            yield None
            return
        run.open_requests += 1
        try:
            yield run.routes
        finally:
            run.open_requests -= 1
            await run.close_if_unused()

    async def release_if_detached(self, name: str) -> bool:
        """Release a run whose record is gone, and return whether it is gone."""
        if await asyncio.to_thread(self._store.get, variant_uri(self._prefix, name)):
            return False
        await self._release(name)
        return True

    async def keep_releasing_detached(self) -> None:
        """Release the runs whose records are gone, for ever. The deployer's request to do so reaches one replica."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            with suppress(SeatrialError):
                loaded = [name for name, each in self._loads.items() if each.done()]
                stored = set(await asyncio.to_thread(self._store.find, self._prefix))
                for name in loaded:
                    if variant_uri(self._prefix, name) not in stored:
                        await self._release(name)

    async def _load(self, name: str) -> _LoadedRun | None:
        """Load a run from its record. If that fails or finds none, the next request tries again."""
        run = None
        try:
            if record := await asyncio.to_thread(self._store.get, variant_uri(self._prefix, name)):
                config = read_record(PredictorConfig, record)
                resources = AsyncExitStack()
                with self._health.in_use():
                    predictor = await resources.enter_async_context(self.model.predictor_for(config))
                run = _LoadedRun(RunRoutes(config, predictor, self._health), resources)
        except Exception as cause:
            error = as_seatrial_error(cause)
            log.warning("A run cannot be loaded", run=name, error=error.message, exc_info=error is not cause)
            raise error from None
        finally:
            is_released = self._loads.get(name) is not asyncio.current_task()
            if run is None and not is_released:
                del self._loads[name]
        if run and is_released:
            await run.release()
        return run

    async def _release(self, name: str) -> None:
        """Stop answering for a run. One that is still loading is released when its load ends."""
        if (loading := self._loads.pop(name, None)) and loading.done() and (run := loading.result()):
            await run.release()
