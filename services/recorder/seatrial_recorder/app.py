"""Wires the recorder together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.leases import Lease
from seatrial_common.process.service import BackgroundTask, Component, run_service
from seatrial_common.queries.flow import RECORDER
from seatrial_common.stages.registry import Presence
from seatrial_common.storage.store import Store
from seatrial_log.erasures import Erasures
from seatrial_log.log import Log
from seatrial_recorder.erasure.eraser import Eraser
from seatrial_recorder.erasure.tables import Tables
from seatrial_recorder.feedback.mover import FeedbackMover
from seatrial_recorder.recorder import Recorder
from seatrial_recorder.settings import RecorderSettings


@asynccontextmanager
async def lifespan(settings: RecorderSettings, bus: Bus) -> AsyncIterator[list[Component]]:
    store, log, erasures = Store(settings), Log(settings), Erasures(bus)
    recorder = Recorder(bus, store, erasures.screen)
    mover = FeedbackMover(bus, recorder, log)
    tables = Tables(bus, store, recorder, log)
    eraser = Eraser(bus, store, erasures, recorder, mover, tables)
    await (presence := Presence(bus, RECORDER)).announce()
    yield [
        presence.keep,
        recorder.keep_draining,
        recorder.keep_compacting,
        mover.keep_moving,
        partial(_on_one_replica, bus, "erasure", eraser.keep_erasing),
        partial(_on_one_replica, bus, "expiry", tables.keep_expiring),
    ]


async def _on_one_replica(bus: Bus, lease: str, task: BackgroundTask) -> None:
    async with Lease(bus, lease).when_free():
        await task()


def main() -> None:
    run_service("recorder", RecorderSettings, lifespan)
