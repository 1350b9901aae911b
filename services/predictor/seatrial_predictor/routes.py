"""The predictor's HTTP routes."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import structlog
from aiohttp import web
from prometheus_client import Counter, Histogram

from seatrial_common.contract.inbound import InvalidInputError, load_object, parse
from seatrial_common.contract.predict import PredictRequest
from seatrial_common.errors import typed
from seatrial_common.health import metrics

if TYPE_CHECKING:
    from seatrial_predictor.predictor import Predictor

log = structlog.get_logger()

MAX_BODY_BYTES = 2**20

REQUESTS = Counter("seatrial_predict_requests", "Requests to /predict.", ["status"])
SECONDS = Histogram(
    "seatrial_predict_seconds", "Time to a reply, queueing included.", buckets=(0.25, 0.5, 1, 2, 3.7, 6, 12, 30, 60)
)


class Routes:
    def __init__(self, submission_id: str | None) -> None:
        self.predictor: Predictor | None = None
        self._submission_id = submission_id
        self._engine_thread = ThreadPoolExecutor(1)  # One request already keeps every core busy.

    def app(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.add_routes(
            [web.post("/predict", self._predict), web.get("/healthz", self._health), web.get("/metrics", metrics)]
        )
        return app

    async def _health(self, _request: web.Request) -> web.Response:
        status, code = ("ok", 200) if self.predictor else ("loading", 503)
        return web.json_response({"status": status, "submission_id": self._submission_id}, status=code)

    async def _predict(self, request: web.Request) -> web.Response:
        try:
            response = await self._answer(request)
        except web.HTTPRequestEntityTooLarge:
            response = _error(413, "too_large", f"The body is over the limit of {MAX_BODY_BYTES} bytes.")
        except InvalidInputError as faults:
            response = _error(400, "invalid_request", str(faults))
        except Exception as error:
            log.exception("A request failed")
            response = _error(500, "generation_failed", typed(error).message)
        REQUESTS.labels(response.status).inc()
        return response

    async def _answer(self, request: web.Request) -> web.Response:
        started = time.perf_counter()
        asked = parse(PredictRequest, load_object(await request.read(), MAX_BODY_BYTES))
        if self._submission_id and asked.submission_id not in (None, self._submission_id):
            return _error(404, "wrong_submission", f"This predictor serves {self._submission_id}.")
        if self.predictor is None:
            return _error(503, "loading", "The model is still loading.")
        abandoned = threading.Event()
        try:
            reply = await asyncio.wrap_future(self._engine_thread.submit(self.predictor.predict, asked, abandoned))
        finally:
            abandoned.set()  # If the client has left, the engine stops at its next token.
        SECONDS.observe(time.perf_counter() - started)
        return web.json_response(text=reply.model_dump_json())


def _error(status: int, code: str, message: str) -> web.Response:
    return web.json_response({"error": {"code": code, "message": message}}, status=status)
