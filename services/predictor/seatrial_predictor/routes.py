"""One run's HTTP routes, and the queue before them."""

import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.openai import ChatRequest, CompletionRequest, OpenAiRequest, model_card
from seatrial_common.contract.predict import MAX_REQUEST_BYTES, PredictorConfig, PredictRequest
from seatrial_common.errors import OutageError, as_seatrial_error
from seatrial_common.process.http import HttpError, read_object, refuse_unknown_routes
from seatrial_common.telemetry.inference import inference_span
from seatrial_predictor.engines.port import Engine
from seatrial_predictor.figures import OF_THE_SERVER, Figures
from seatrial_predictor.vitals import Vitals

if TYPE_CHECKING:
    from seatrial_predictor.front.predictor import Predictor

log = structlog.get_logger()

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

HEALTH_PATHS = ("/healthz", "/health")
_GENERATING: dict[str, type[PredictRequest | OpenAiRequest]] = {
    "/predict": PredictRequest,
    "/v1/completions": CompletionRequest,
    "/v1/chat/completions": ChatRequest,
}


class Routes:
    def __init__(self, config: PredictorConfig, server: Vitals | None = None) -> None:
        """`server` is given if other runs share it."""
        self.predictor: Predictor | None = None
        self._vitals = server or Vitals()
        self._figures = [OF_THE_SERVER, *([Figures(CollectorRegistry())] if server else [])]
        self._submission_id = config.submission_id
        self._limit = config.queue_limit
        self._name = config.submission_id or config.artifact.rstrip("/").rpartition("/")[2]
        self._started = int(time.time())
        self._open = 0
        self.handlers: dict[tuple[str, str], Handler] = {
            **{("POST", path): partial(self._generate, path) for path in _GENERATING},
            **{("GET", path): self._models for path in ("/v1/models", "/v1/models/{name}")},
            **{("GET", path): self._health for path in HEALTH_PATHS},
            ("GET", "/metrics"): self._metrics,
        }

    def app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES, middlewares=[refuse_unknown_routes])
        app.add_routes(web.route(*where, handler) for where, handler in self.handlers.items())
        return app

    async def _metrics(self, _request: web.Request) -> web.Response:
        alone = self.predictor and len(self._figures) == 1
        return await metrics_of(self._figures[-1], self.predictor.engine if self.predictor and alone else None)

    async def _health(self, _request: web.Request) -> web.Response:
        return await self._vitals.report(self.predictor.engine if self.predictor else None, self._submission_id)

    async def _models(self, request: web.Request) -> web.Response:
        card = model_card(self._name, self._started, await self.predictor.serving() if self.predictor else None)
        if "name" not in request.match_info:
            return web.json_response({"object": "list", "data": [card]})
        return web.json_response(card) if request.match_info["name"] == self._name else self._not_ours().response()

    async def _generate(self, path: str, request: web.Request) -> web.StreamResponse:
        try:
            response = await self._queue(path, request, parse(_GENERATING[path], await read_object(request)))
        except HttpError as refusal:
            response = refusal.response()
        except InvalidInputError as faults:
            response = HttpError(400, faults.code, str(faults)).response()
        except OutageError as error:
            response = HttpError(503, error.code, error.message, retry_after=5).response()
        except Exception as error:
            log.exception("A request failed")
            response = HttpError(500, "generation_failed", as_seatrial_error(error).message).response()
        for figures in self._figures:
            figures.requests.labels(response.status).inc()
        return response

    async def _queue(
        self, path: str, request: web.Request, asked: PredictRequest | OpenAiRequest
    ) -> web.StreamResponse:
        """A client that leaves cancels this, and with it the engine's work."""
        named = asked.submission_id if isinstance(asked, PredictRequest) else asked.model
        if self._submission_id and named not in (None, self._submission_id):
            raise self._not_ours()
        if self.predictor is None:
            raise HttpError(503, "loading", "The model is still loading.", retry_after=5)
        if self._limit is not None and self._open >= self._limit:
            raise HttpError(503, "overloaded", f"{self._limit} requests are open already.", retry_after=1)
        from seatrial_predictor.openai import Completion  # It needs torch, which is loaded by now.

        started = time.perf_counter()
        self._open += 1
        try:
            with ExitStack() as counted, self._vitals.in_use(), inference_span(path, self._name, request.headers):
                for figures in self._figures:
                    counted.enter_context(figures.open.track_inprogress())
                response: web.StreamResponse
                if isinstance(asked, PredictRequest):
                    answer = await self.predictor.predict(asked)
                    response = web.json_response(text=answer.model_dump_json(exclude_none=True))
                else:
                    response = await Completion(self.predictor, asked, self._name).answer(request)
        finally:
            self._open -= 1
        for figures in self._figures:
            figures.seconds.observe(time.perf_counter() - started)
        return response

    def _not_ours(self) -> HttpError:
        return HttpError(404, "wrong_submission", f"This predictor serves {self._name}.")


async def metrics_of(figures: Figures, engine: Engine | None) -> web.Response:
    body = generate_latest(figures.registry) + (await engine.metrics() if engine else b"")
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
