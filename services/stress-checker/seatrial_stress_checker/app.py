from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial import Run, stage
from seatrial_common.contract.results import StressResult
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_stress_checker.check import check
from seatrial_stress_checker.settings import StressSettings


@asynccontextmanager
async def lifespan(settings: StressSettings, _bus: Bus) -> AsyncIterator[list[Component]]:
    @stage(
        "stress-check", after="deploy", gate=True, waits_for_gates=True, repeatable=False, slots=settings.stress_slots
    )
    async def stress_check(run: Run) -> StressResult:
        return await check(run, settings)

    yield [stress_check]


def main() -> None:
    run_service("stress-checker", StressSettings, lifespan)
