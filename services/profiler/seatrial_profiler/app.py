from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial import stage
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_common.storage.store import Store
from seatrial_profiler.settings import ProfilerSettings
from seatrial_profiler.stage import Profiler
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.factory import open_runtime
from seatrial_runtimes.gpus import budgets


@asynccontextmanager
async def lifespan(settings: ProfilerSettings, bus: Bus) -> AsyncIterator[list[Component]]:
    async with open_runtime(settings) as runtime:
        budget = Budget(bus, budgets(settings))
        profiler = Profiler(runtime, budget, Store(settings))
        # It may measure a predictor of its own, so it wakes the deployed one only if it needs it.
        profile = stage(
            "profile",
            after="deployed",
            uses_model=False,
            slots=settings.profile_slots,
            admit=profiler.admit,
            cleanup=profiler.clean_up,
        )
        yield [profile(profiler.profile)]


def main() -> None:
    run_service("profiler", ProfilerSettings, lifespan)
