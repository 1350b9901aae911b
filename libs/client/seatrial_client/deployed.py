"""Finds a run's predictor."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from yarl import URL

from seatrial_client.load import unreachable
from seatrial_client.predict import PredictClient
from seatrial_common.contract.events import EndpointMoved
from seatrial_common.run import Run

_RETURN_SECONDS = 120


@asynccontextmanager
async def deployed_client(run: Run, host: str | None = None) -> AsyncIterator[PredictClient]:
    """A client of the run's predictor. A dead one is given time to come back, perhaps at another address."""
    endpoint = await _answering(run, host)
    if endpoint is None:
        give_up = time.monotonic() + _RETURN_SECONDS
        async with run.waiting("predictor", "Waiting for the predictor to answer"):
            while (endpoint := await _answering(run, host)) is None:
                if time.monotonic() > give_up:
                    raise unreachable(f"it has not been ready for {_RETURN_SECONDS} s")
                await asyncio.sleep(0.5)
    async with PredictClient(endpoint, run.id) as client:
        yield client


async def _answering(run: Run, host: str | None) -> str | None:
    moved = await run.get(EndpointMoved)
    if moved is None:
        return None
    endpoint = str(URL(moved.endpoint).with_host(host)) if host else moved.endpoint
    async with PredictClient(endpoint) as client:
        return endpoint if await client.is_ready(timeout=30) else None
