"""Exports the budget and use of each pool as Prometheus gauges. Every replica reports the same values."""

import asyncio

from prometheus_client import Gauge

from seatrial_common.records.pools import MEMORY
from seatrial_runtimes.budget import Budget

GPUS = Gauge("seatrial_gpus", "A pool's budget, and the GPUs that runs hold and wait for.", ["pool", "state"])

MEMORY_BYTES = Gauge(
    "seatrial_memory_bytes", "One machine's memory budget, and what runs hold and wait for.", ["state"]
)

_INTERVAL_SECONDS = 5


async def report_pools(budget: Budget) -> None:
    for name, amount in budget.budgets.items():
        _report(name, "budget", amount)
    while True:
        for pool in await budget.pools():
            _report(pool.name, "held", pool.held)
            _report(pool.name, "waiting", sum(claim.amount for claim in pool.queue))
        await asyncio.sleep(_INTERVAL_SECONDS)


def _report(pool: str, state: str, amount: float) -> None:
    if pool == MEMORY:
        MEMORY_BYTES.labels(state).set(amount * 2**20)
    else:
        GPUS.labels(pool, state).set(amount)
