"""The predictor's HTTP routes, and the queue before them."""

import asyncio
import time
from functools import partial
from typing import TYPE_CHECKING

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Counter, Gauge, Histogram, generate_latest

from seatrial_common.contract.inbound import InvalidInputError, parse
from seatrial_common.contract.openai import ChatRequest, CompletionRequest, OpenAiRequest, model_card
from seatrial_common.contract.predict import MAX_REQUEST_BYTES, PredictorConfig, PredictRequest
from seatrial_common.errors import OutageError, as_seatrial_error
from seatrial_common.process.http import HttpError, read_object
from seatrial_common.settings import load
from seatrial_common.telemetry.inference import inference_span
from seatrial_predictor.liveness import Liveness
from seatrial_predictor.settings import PredictorSettings

if TYPE_CHECKING:
    from seatrial_predictor.front.predictor import Predictor

log = structlog.get_logger()

REQUESTS = Counter("seatrial_predict_requests", "Requests to the generating routes.", ["status"])
OPEN = Gauge("seatrial_predict_open_requests", "Requests that run or wait.")
SECONDS = Histogram(
    "seatrial_predict_seconds", "Time to a reply, queueing included.", buckets=(0.25, 0.5, 1, 2, 3.7, 6, 12, 30, 60)
)

_GENERATING: dict[str, type[PredictRequest | OpenAiRequest]] = {
    "/predict": PredictRequest,
    "/v1/completions": CompletionRequest,
    "/v1/chat/completions": ChatRequest,
}


class Routes:
    def __init__(self, config: PredictorConfig) -> None:
        self.predictor: Predictor | None = None
        self._liveness: Liveness | None = None
        self._submission_id = config.submission_id
        self._limit = config.queue_limit
        self._name = config.submission_id or config.artifact.rstrip("/").rpartition("/")[2]
        self._started = int(time.time())
        self._open = 0

    def app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.add_routes([web.post(path, partial(self._generate, kind)) for path, kind in _GENERATING.items()])
        app.add_routes([web.get("/v1/models", self._models), web.get("/v1/models/{name}", self._models)])
        app.add_routes([web.get(path, self._health) for path in ("/healthz", "/health")])
        app.add_routes([web.get("/metrics", self._metrics)])
        return app

    async def _metrics(self, _request: web.Request) -> web.Response:
        engines = await self.predictor.engine.metrics() if self.predictor else b""
        return web.Response(body=generate_latest() + engines, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _health(self, _request: web.Request) -> web.Response:
        status = "loading"
        if self.predictor:
            self._liveness = self._liveness or Liveness(self.predictor.engine, load(PredictorSettings).engine_timeout)
            checks = await asyncio.gather(self.predictor.engine.is_healthy(), self._liveness.generates())
            status = "ok" if all(checks) else "down"
        body = {"status": status, "submission_id": self._submission_id, "generates": status == "ok"}
        return web.json_response(body, status=200 if status == "ok" else 503)

    async def _models(self, request: web.Request) -> web.Response:
        card = model_card(self._name, self._started, await self.predictor.serving() if self.predictor else None)
        if "name" not in request.match_info:
            return web.json_response({"object": "list", "data": [card]})
        return web.json_response(card) if request.match_info["name"] == self._name else self._not_ours().response()

    async def _generate(self, kind: type[PredictRequest | OpenAiRequest], request: web.Request) -> web.StreamResponse:
        try:
            response = await self._queue(request, parse(kind, await read_object(request)))
        except HttpError as refusal:
            response = refusal.response()
        except InvalidInputError as faults:
            response = HttpError(400, faults.code, str(faults)).response()
        except OutageError as error:
            response = HttpError(503, error.code, error.message, retry_after=5).response()
        except Exception as error:
            log.exception("A request failed")
            response = HttpError(500, "generation_failed", as_seatrial_error(error).message).response()
        REQUESTS.labels(response.status).inc()
        return response

    async def _queue(self, request: web.Request, asked: PredictRequest | OpenAiRequest) -> web.StreamResponse:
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
            with OPEN.track_inprogress(), inference_span(request.path, self._name, request.headers):
                response: web.StreamResponse
                if isinstance(asked, PredictRequest):
                    answer = await self.predictor.predict(asked)
                    response = web.json_response(text=answer.model_dump_json(exclude_none=True))
                else:
                    response = await Completion(self.predictor, asked, self._name).answer(request)
        finally:
            self._open -= 1
        SECONDS.observe(time.perf_counter() - started)
        return response

    def _not_ours(self) -> HttpError:
        return HttpError(404, "wrong_submission", f"This predictor serves {self._name}.")
