"""A server's metrics. Each run on a shared one has its own as well, under the same names."""

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram

_SECONDS = (0.25, 0.5, 1, 2, 3.7, 6, 12, 30, 60)


class Figures:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.registry = registry
        self.requests = Counter(
            "seatrial_predict_requests", "Requests to the generating routes.", ["status"], registry=registry
        )
        self.open = Gauge("seatrial_predict_open_requests", "Requests that run or wait.", registry=registry)
        self.seconds = Histogram(
            "seatrial_predict_seconds", "Time to a reply, queueing included.", buckets=_SECONDS, registry=registry
        )


OF_THE_SERVER = Figures(REGISTRY)
