from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from seatrial_common.contract.events import StageName
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_common.stages.worker import Stage
from seatrial_stress_checker.check import check
from seatrial_stress_checker.settings import StressSettings


@asynccontextmanager
async def lifespan(settings: StressSettings, _bus: Bus) -> AsyncIterator[list[Component]]:
    yield [Stage(StageName.STRESS_CHECK, partial(check, settings=settings), settings.stress_slots)]


def main() -> None:
    run_service("stress-checker", StressSettings, lifespan)
