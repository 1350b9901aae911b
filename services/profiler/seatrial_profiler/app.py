from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.bus import Bus
from seatrial_common.contract.events import StageName
from seatrial_common.harness import Stage
from seatrial_common.service import Duty, run_service
from seatrial_common.store import Store
from seatrial_profiler.settings import ProfilerSettings
from seatrial_profiler.stage import Profiler
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.factory import open_runtime


@asynccontextmanager
async def wire(settings: ProfilerSettings, bus: Bus) -> AsyncIterator[list[Duty]]:
    async with open_runtime(settings) as runtime:
        budget = Budget(bus, settings.gpu_budgets)
        profiler = Profiler(runtime, budget, Store(settings))
        yield [Stage(StageName.PROFILE, profiler.profile, settings.profile_slots, profiler.clean_up, budget.admit)]


def main() -> None:
    run_service("profiler", ProfilerSettings, wire)
