from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.contract.events import StageName
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_common.stages.worker import Stage
from seatrial_common.storage.store import Store
from seatrial_profiler.settings import ProfilerSettings
from seatrial_profiler.stage import Profiler
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.factory import open_runtime


@asynccontextmanager
async def lifespan(settings: ProfilerSettings, bus: Bus) -> AsyncIterator[list[Component]]:
    async with open_runtime(settings) as runtime:
        budget = Budget(bus, settings.gpu_budgets)
        profiler = Profiler(runtime, budget, Store(settings))
        yield [Stage(StageName.PROFILE, profiler.profile, settings.profile_slots, profiler.clean_up, budget.admit)]


def main() -> None:
    run_service("profiler", ProfilerSettings, lifespan)
