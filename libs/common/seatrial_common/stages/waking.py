"""Keeps a run's server awake while a stage uses it, and wakes one that sleeps."""

import math
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.contract.events import HealthChanged, RunEvent
from seatrial_common.errors import NotReadyError
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease, any_held
from seatrial_common.queries.health import ask_to_wake
from seatrial_common.stages.run import Run


class Attachment(RunEvent):
    """Says among which servers a run's is. Written once, before the run joins one. A run of format 1 has none."""

    SUBJECT = "seatrial.index.attachment.{submission_id}.{run}"

    key: str


@asynccontextmanager
async def kept_awake(run: Run) -> AsyncIterator[None]:
    """While the server wakes, the stage waits without a slot."""
    if (attachment := await run.get(Attachment)) is None:
        yield
        return
    lease = Lease(run.bus, f"using.{attachment.key}.{uuid.uuid4().hex}")
    await lease.try_acquire()
    async with lease.held():
        if (health := await run.get(HealthChanged)) and health.needs_waking:
            await ask_to_wake(run.bus, health)
            raise NotReadyError("asleep", "The model is waking.", "Try again.", waiting="predictor", seconds=math.inf)
        yield


async def is_kept_awake(bus: Bus, key: str) -> bool:
    return await any_held(bus, f"using.{key}.*")
