"""Keeps a run's server awake while a stage uses it, and wakes one that sleeps.

A stage does both by putting a hold in the server's spec. The controller puts a server to sleep by a compare-and-set on
the same record, so either it sees the hold, or the stage sees that the server sleeps.
"""

import asyncio
import math
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial

from seatrial_common.contract.base import now
from seatrial_common.errors import NotReadyError
from seatrial_common.queries.servers import server_of, update_server
from seatrial_common.records.servers import Phase, Server
from seatrial_common.stages.run import Run

_WORKING_HOLD = timedelta(seconds=30)
"""How long the hold of a working stage lasts. It is renewed, so it expires only if the worker dies."""
_WAITING_HOLD = timedelta(minutes=10)
"""The same for a stage that has given up its slot while the server wakes. Its hold ends when it is back."""


@asynccontextmanager
async def kept_awake(run: Run) -> AsyncIterator[None]:
    """Keep the run's server awake within the block. If it sleeps, wake it and raise NotReadyError."""
    chosen = await server_of(run.bus, run.id, run.number)
    if chosen is None or run.name not in chosen.spec.runs_in("loaded"):
        yield
        return
    update = partial(update_server, run.bus, chosen.name)
    waiting = f"{run.name}/{run.stage}"
    working = f"{run.name}/{uuid.uuid4().hex}"
    began = now()

    def begin(server: Server) -> Server:
        if server.status.phase is Phase.ASLEEP or run.name not in server.status.published:
            return _with_hold(server, waiting, began + _WAITING_HOLD)
        return _without_hold(_with_hold(server, working, began + _WORKING_HOLD), waiting)

    async def renew() -> None:
        while True:
            await asyncio.sleep(_WORKING_HOLD.total_seconds() / 3)
            await update(partial(_with_hold, key=working, expiry=now() + _WORKING_HOLD))

    if (held := await update(begin)) and working not in held.spec.holds:
        raise NotReadyError("asleep", "The model is waking.", "Try again.", waiting="predictor", seconds=math.inf)
    renewal = asyncio.create_task(renew())
    try:
        yield
    finally:
        renewal.cancel()
        with suppress(TimeoutError):  # A shutdown cannot wait for an absent bus, and the hold expires by itself.
            await asyncio.wait_for(update(partial(_without_hold, key=working)), 2)


def _with_hold(server: Server, key: str, expiry: datetime) -> Server:
    return server.with_spec(awake=True, holds={**server.spec.holds, key: expiry})


def _without_hold(server: Server, key: str) -> Server:
    """Remove a hold, along with any that have expired."""
    holds = server.spec.holds
    return server.with_spec(holds={each: expiry for each, expiry in holds.items() if each != key and expiry > now()})
