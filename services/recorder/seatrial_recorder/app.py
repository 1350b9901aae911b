"""Wires the recorder together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_common.storage.store import Store
from seatrial_recorder.recorder import Recorder
from seatrial_recorder.settings import RecorderSettings


@asynccontextmanager
async def lifespan(settings: RecorderSettings, bus: Bus) -> AsyncIterator[list[Component]]:
    recorder = Recorder(bus, Store(settings))
    yield [recorder.keep_draining, recorder.keep_compacting]


def main() -> None:
    run_service("recorder", RecorderSettings, lifespan)
