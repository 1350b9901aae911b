"""Exports the Prometheus gauges that describe the platform as a whole."""

import asyncio

from prometheus_client import Gauge

from seatrial_common.contract.control import DeadLetter, Pause
from seatrial_common.contract.status import Status
from seatrial_common.messaging.bus import Bus
from seatrial_common.queries.flow import stage_states
from seatrial_common.queries.live import LiveSubmissions
from seatrial_common.records.gc import GC

SUBMISSIONS = Gauge("seatrial_submissions", "Submissions in each status.", ["status"])
PAUSED = Gauge("seatrial_stage_paused", "1 while an operator has the stage paused.", ["stage"])
ABSENT = Gauge("seatrial_stage_absent", "1 while a declared stage has no worker.", ["stage"])
DEAD_LETTERS = Gauge("seatrial_dead_letters", "Messages that are set aside, and wait for an operator.")

_REPORT_SECONDS = 5


async def report_gauges(bus: Bus, live: LiveSubmissions) -> None:
    """Update the gauges for ever. Every replica reports the same figures."""
    while True:
        for status in Status:
            SUBMISSIONS.labels(status).set(live.counts[status])
        stages = await stage_states(bus)
        gc_pause = await bus.get(Pause, stage=GC)
        PAUSED.clear()  # A stage may have been removed.
        ABSENT.clear()
        PAUSED.labels(GC).set(bool(gc_pause and gc_pause.paused))
        for stage in stages:
            PAUSED.labels(stage.name).set(stage.pause is not None)
            ABSENT.labels(stage.name).set(stage.is_missed)
        DEAD_LETTERS.set((await bus.retry_during_outage(lambda: bus.js.stream_info(DeadLetter.STREAM))).state.messages)
        await asyncio.sleep(_REPORT_SECONDS)
