"""Keeps the gauges that describe the platform as a whole. Every replica reports the same figures."""

import asyncio
from collections import Counter

import structlog
from prometheus_client import Gauge

from seatrial_common.bus import Bus
from seatrial_common.contract.control import Pause
from seatrial_common.contract.events import StageName, StatusChanged
from seatrial_common.contract.status import Status
from seatrial_common.errors import typed

log = structlog.get_logger()

SUBMISSIONS = Gauge("seatrial_submissions", "Submissions in each status.", ["status"])
PAUSED = Gauge("seatrial_stage_paused", "1 while an operator has the stage paused.", ["stage"])

_SECONDS = 5


async def keep_census(bus: Bus) -> None:
    while True:
        try:
            await _follow(bus)
        except Exception as error:
            log.warning("Counting submissions failed", error=typed(error).message)
            await asyncio.sleep(_SECONDS)


async def _follow(bus: Bus) -> None:
    """Loads a snapshot once, and from then on reads only the tail."""
    seq = (await bus.js.stream_info(StatusChanged.STREAM)).state.last_seq
    statuses = {each.submission_id: each.status for each in await bus.latest(StatusChanged)}
    while True:
        async for stored in bus.history(StatusChanged, after=seq):
            seq, statuses[stored.event.submission_id] = stored.seq, stored.event.status
        counts = Counter(statuses.values())
        for status in Status:
            SUBMISSIONS.labels(status).set(counts[status])
        paused = {stored.event.stage async for stored in bus.history(Pause) if stored.event.paused}
        for stage in StageName:
            PAUSED.labels(stage).set(stage in paused)
        await asyncio.sleep(_SECONDS)
