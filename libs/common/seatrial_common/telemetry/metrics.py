"""The Prometheus metrics that services share."""

from prometheus_client import Counter, Gauge, Histogram

STAGE_SECONDS = Histogram(
    "seatrial_stage_seconds",
    "Working time of completed stages.",
    ["stage"],
    buckets=(1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 3600, 7200),
)
STAGE_OUTCOMES = Counter("seatrial_stage_outcomes", "Stages that ended.", ["stage", "outcome", "fault"])
STAGE_RETRIES = Counter("seatrial_stage_retries", "Attempts that failed and will be repeated.", ["stage"])
STAGE_WAITING = Gauge("seatrial_stage_waiting", "Runs that wait, by what for.", ["stage", "cause"])
BUS_CONNECTED = Gauge("seatrial_bus_connected", "1 while the service is connected to NATS.")
BUS_STALLED = Gauge("seatrial_bus_stalled", "1 while calls to JetStream keep failing, or its disk is full.")
QUEUE_LAG = Gauge("seatrial_queue_lag", "Messages that no worker has taken yet.", ["consumer"])
HANDLER_ERRORS = Counter("seatrial_handler_errors", "Messages that were unreadable or raised.", ["consumer"])
