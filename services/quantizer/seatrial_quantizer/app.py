from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.bus import Bus
from seatrial_common.contract.events import StageName
from seatrial_common.harness import Stage
from seatrial_common.service import Duty, run_service
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stage import Quantizer
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.factory import open_runtime


@asynccontextmanager
async def wire(settings: QuantizerSettings, bus: Bus) -> AsyncIterator[list[Duty]]:
    async with open_runtime(settings) as runtime:
        quantizer = Quantizer(runtime, Budget(bus, settings.gpu_budgets), settings)
        yield [
            Stage(StageName.QUANTIZE, quantizer.quantize, settings.quantize_slots, quantizer.clean_up, quantizer.admit)
        ]


def main() -> None:
    run_service("quantizer", QuantizerSettings, wire)
