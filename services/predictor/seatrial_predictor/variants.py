"""The routes of a shared server. Each run's are under a path of their own, and are loaded when first asked for.

A run is attached for as long as its record is in S3, so nothing that a client sends can attach or release one.
"""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import structlog
from aiohttp import web

from seatrial_common.contract.predict import MAX_REQUEST_BYTES, RUNS_PATH, PredictorConfig, variant_uri
from seatrial_common.errors import SeatrialError, SubmissionError, as_seatrial_error
from seatrial_common.process.http import HttpError, error_body, refuse_unknown_routes
from seatrial_common.process.reports import Failure
from seatrial_common.records.converters import read_record
from seatrial_common.settings import StoreSettings, load
from seatrial_common.storage.store import Store
from seatrial_predictor.figures import OF_THE_SERVER
from seatrial_predictor.routes import HEALTH_PATHS, Routes, metrics_of
from seatrial_predictor.vitals import Vitals

if TYPE_CHECKING:
    from seatrial_predictor.assembly import Model

log = structlog.get_logger()

RECHECK_SECONDS = 30.0
_RUN = RUNS_PATH + "{run:[a-z0-9-]{1,63}}"
_TRIES = 2


@dataclass
class _Variant:
    routes: Routes
    resources: AsyncExitStack
    open_requests: int = 0
    is_released: bool = False

    async def release(self) -> None:
        """Refuse new requests, and free the run's memory once the open ones have finished."""
        self.is_released = True
        await self.close_if_unused()

    async def close_if_unused(self) -> None:
        if self.is_released and not self.open_requests:
            self.routes.handlers.clear()  # Or it would wait for the collector.
            await asyncio.shield(self.resources.aclose())


class Variants:
    def __init__(self, config: PredictorConfig) -> None:
        self.model: Model | None = None
        self._config = config
        self._prefix = config.variants or ""
        self._store = Store(load(StoreSettings), _TRIES)
        self._vitals = Vitals()
        self._loads: dict[str, asyncio.Task[_Variant | None]] = {}

    def app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES, middlewares=[refuse_unknown_routes])
        app.add_routes([web.get("/metrics", self._metrics), *(web.get(path, self._health) for path in HEALTH_PATHS)])
        for method, path in Routes(self._config).handlers:
            app.add_routes([web.route(method, _RUN + path, partial(self._pass_on, (method, path)))])
        app.add_routes([web.delete(_RUN, self._recheck)])
        return app

    async def follow(self) -> None:
        """The deployer tells one replica of a release, and the others find out here."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            with suppress(SeatrialError):
                loaded = [name for name, each in self._loads.items() if each.done()]
                stored = set(await asyncio.to_thread(self._store.find, self._prefix))
                for name in loaded:
                    if variant_uri(self._prefix, name) not in stored:
                        await self._release(name)

    async def _pass_on(self, where: tuple[str, str], request: web.Request) -> web.StreamResponse:
        name = request.match_info["run"]
        if self.model is None:
            return HttpError(503, "loading", "The model is still loading.", retry_after=5).response()
        if name not in self._loads:
            self._loads[name] = asyncio.create_task(self._load(self.model, name))
        try:
            variant = await asyncio.shield(self._loads[name])
        except SeatrialError as error:
            body = {**error_body(error.code, error.message, error.remedy), "failure": vars(Failure.of(error))}
            return web.json_response(body, status=500 if isinstance(error, SubmissionError) else 503)
        if variant is None or variant.is_released:
            return HttpError(404, "wrong_submission", "This server has no such run.").response()
        variant.open_requests += 1
        try:
            return await variant.routes.handlers[where](request)
        finally:
            variant.open_requests -= 1
            await variant.close_if_unused()

    async def _load(self, model: "Model", name: str) -> _Variant | None:
        """Load a run from its record. Only a success is remembered, and only if the run is not released meanwhile."""
        variant = None
        try:
            if record := await asyncio.to_thread(self._store.get, variant_uri(self._prefix, name)):
                config = read_record(PredictorConfig, record)
                routes = Routes(config, self._vitals)
                with self._vitals.in_use():
                    routes.predictor = await (resources := AsyncExitStack()).enter_async_context(
                        model.front_for(config)
                    )
                variant = _Variant(routes, resources)
        except Exception as cause:
            error = as_seatrial_error(cause)
            log.warning("A run cannot be loaded", run=name, error=error.message, exc_info=error is not cause)
            raise error from None
        finally:
            is_released = self._loads.get(name) is not asyncio.current_task()
            if variant is None and not is_released:
                del self._loads[name]
        if variant and is_released:
            await variant.release()
        return variant

    async def _recheck(self, request: web.Request) -> web.Response:
        name = request.match_info["run"]
        try:
            if await asyncio.to_thread(self._store.get, variant_uri(self._prefix, name)):
                return HttpError(409, "attached", "The run is still attached.").response()
        except SeatrialError as error:
            return HttpError(503, error.code, error.message).response()
        await self._release(name)
        return web.Response(status=204)

    async def _release(self, name: str) -> None:
        """Stop answering for a run. One that is still loading is released when its load ends."""
        if (loading := self._loads.pop(name, None)) and loading.done() and (variant := loading.result()):
            await variant.release()

    async def _health(self, _request: web.Request) -> web.Response:
        return await self._vitals.report(self.model.engine if self.model else None, self._config.submission_id)

    async def _metrics(self, _request: web.Request) -> web.Response:
        return await metrics_of(OF_THE_SERVER, self.model.engine if self.model else None)
