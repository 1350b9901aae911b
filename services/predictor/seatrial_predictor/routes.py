"""The HTTP routes of one run, with its limit on open requests."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import structlog
from aiohttp import web
from prometheus_client import CollectorRegistry

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai import ChatRequest, CompletionRequest, OpenAiRequest, RewardRequest, model_card
from seatrial_common.contract.predict import PredictorConfig, PredictRequest
from seatrial_common.contract.request_limits import parse_request
from seatrial_common.errors import OutageError, as_seatrial_error
from seatrial_common.process.http import HttpError, read_body
from seatrial_common.telemetry.inference import inference_span
from seatrial_predictor.health import ServerHealth
from seatrial_predictor.metrics import SERVER_METRICS, RequestMetrics

if TYPE_CHECKING:
    from seatrial_predictor.front.predictor import Predictor

log = structlog.get_logger()

_Body = PredictRequest | OpenAiRequest | RewardRequest
_GENERATING: dict[str, type[_Body]] = {
    "/predict": PredictRequest,
    "/v1/completions": CompletionRequest,
    "/v1/chat/completions": ChatRequest,
    "/rewards": RewardRequest,
}
_REQUEST_SECONDS = 0.0005
_BYTE_SECONDS = 2e-9
"""With `_REQUEST_SECONDS`, about what the event loop spends on receiving a request, even one that is refused."""
_SMALL_BODY = 4096
"""A body of up to this many bytes is parsed sooner than a thread could take it."""


class RunRoutes:
    """The request handlers of one run."""

    def __init__(self, config: PredictorConfig, predictor: "Predictor", health: ServerHealth) -> None:
        self._predictor = predictor
        self._health = health
        self._metrics = RequestMetrics(CollectorRegistry())
        self._submission_id = config.submission_id
        self._limit = config.queue_limit
        self._name = config.submission_id or config.artifact.rstrip("/").rpartition("/")[2]
        self._started = int(time.time())
        self._open = 0

    async def metrics(self, _request: web.Request) -> web.Response:
        return self._metrics.response()

    async def health(self, _request: web.Request) -> web.Response:
        return await self._health.report(self._predictor.engine, self._submission_id)

    async def models(self, request: web.Request) -> web.Response:
        await self._predictor.share.wait(_REQUEST_SECONDS)
        card = model_card(self._name, self._started, await self._predictor.serving())
        if "name" not in request.match_info:
            return web.json_response({"object": "list", "data": [card]})
        return (
            web.json_response(card) if request.match_info["name"] == self._name else self._wrong_submission().response()
        )

    async def generate(self, request: web.Request) -> web.StreamResponse:
        """Answer a request to any generating route, turning errors into HTTP responses and counting the status."""
        path = next(path for path in _GENERATING if request.path.endswith(path))
        share = self._predictor.share
        try:
            with share.request():
                await share.wait(_REQUEST_SECONDS)
                data = await read_body(request)
                share.charge(len(data) * _BYTE_SECONDS)
                with self._place_in_queue():
                    run = share.on_loop if len(data) <= _SMALL_BODY else share.in_thread
                    response = await self._answer(path, request, await run(parse_request, _GENERATING[path], data))
        except HttpError as refusal:
            response = refusal.response()
        except InvalidInputError as faults:
            response = HttpError(400, faults.code, str(faults)).response()
        except OutageError as error:
            response = HttpError(503, error.code, error.message, retry_after=5).response()
        except Exception as error:
            log.exception("A request failed")
            response = HttpError(500, "generation_failed", as_seatrial_error(error).message).response()
        for metrics in (SERVER_METRICS, self._metrics):
            metrics.requests.labels(response.status).inc()
        return response

    @contextmanager
    def _place_in_queue(self) -> Iterator[None]:
        """Count a request as open, or refuse it if the run has too many."""
        if self._limit is not None and self._open >= self._limit:
            raise HttpError(503, "overloaded", f"{self._limit} requests are open already.", retry_after=1)
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1

    async def _answer(self, path: str, request: web.Request, body: _Body) -> web.StreamResponse:
        """Generate the reply. A client that leaves cancels this, and with it the engine's work."""
        if isinstance(body, RewardRequest):
            with self._health.in_use():
                return web.json_response({"rewards": await self._predictor.score(body)})
        named = body.submission_id if isinstance(body, PredictRequest) else body.model
        if self._submission_id and named not in (None, self._submission_id):
            raise self._wrong_submission()
        from seatrial_predictor.openai import Completion  # It needs torch, which is loaded by now.

        started = time.perf_counter()
        with ExitStack() as counted, self._health.in_use(), inference_span(path, self._name, request.headers):
            for metrics in (SERVER_METRICS, self._metrics):
                counted.enter_context(metrics.open.track_inprogress())
            response: web.StreamResponse
            if isinstance(body, PredictRequest):
                answer = await self._predictor.predict(body)
                response = web.json_response(text=answer.model_dump_json(exclude_none=True))
            else:
                response = await Completion(self._predictor, body, self._name).answer(request)
        for metrics in (SERVER_METRICS, self._metrics):
            metrics.seconds.observe(time.perf_counter() - started)
        return response

    def _wrong_submission(self) -> HttpError:
        return HttpError(404, "wrong_submission", f"This predictor serves {self._name}.")


RunHandler = Callable[[RunRoutes, web.Request], Awaitable[web.StreamResponse]]
ROUTES: dict[tuple[str, str], RunHandler] = {
    **{("POST", path): RunRoutes.generate for path in _GENERATING},
    **{("GET", path): RunRoutes.models for path in ("/v1/models", "/v1/models/{name}")},
    **{("GET", path): RunRoutes.health for path in ("/healthz", "/health")},
    ("GET", "/metrics"): RunRoutes.metrics,
}
