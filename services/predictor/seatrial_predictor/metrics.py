"""Prometheus metrics of requests, kept for the whole server and, under the same names, for each run."""

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)

_SECONDS = (0.25, 0.5, 1, 2, 3.7, 6, 12, 30, 60)


class RequestMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self.requests = Counter(
            "seatrial_predict_requests", "Requests to the generating routes.", ["status"], registry=registry
        )
        self.open = Gauge("seatrial_predict_open_requests", "Requests that run or wait.", registry=registry)
        self.seconds = Histogram(
            "seatrial_predict_seconds", "Time to a reply, queueing included.", buckets=_SECONDS, registry=registry
        )

    def response(self, engine_metrics: bytes = b"") -> web.Response:
        body = generate_latest(self._registry) + engine_metrics
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})


SERVER_METRICS = RequestMetrics(REGISTRY)
