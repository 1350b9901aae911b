from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from seatrial import stage
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_stress_checker.check import check
from seatrial_stress_checker.settings import StressSettings


@asynccontextmanager
async def lifespan(settings: StressSettings, _bus: Bus) -> AsyncIterator[list[Component]]:
    declare = stage(
        "stress-check", after="deploy", gate=True, waits_for_gates=True, repeatable=False, slots=settings.stress_slots
    )
    yield [declare(partial(check, settings=settings))]


def main() -> None:
    run_service("stress-checker", StressSettings, lifespan)
