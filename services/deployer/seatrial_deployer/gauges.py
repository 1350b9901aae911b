"""Reports the GPU pools. Every replica reports the same figures."""

import asyncio

from prometheus_client import Gauge

from seatrial_runtimes.budget import Budget

GPUS = Gauge("seatrial_gpus", "A pool's budget, and the GPUs that runs hold and wait for.", ["pool", "state"])

_SECONDS = 5


async def report_pools(budget: Budget) -> None:
    for name, gpus in budget.budgets.items():
        GPUS.labels(name, "budget").set(gpus)
    while True:
        for pool in await budget.pools():
            GPUS.labels(pool.name, "held").set(pool.held)
            GPUS.labels(pool.name, "waiting").set(sum(claim.gpus for claim in pool.queue))
        await asyncio.sleep(_SECONDS)
