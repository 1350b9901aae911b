from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.bus import Bus
from seatrial_common.contract.events import StageName
from seatrial_common.harness import Stage
from seatrial_common.service import Duty, run_service
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages.fidelity import Fidelity
from seatrial_quantizer.stages.mirror import Mirror
from seatrial_quantizer.stages.quantize import Quantizer
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.factory import open_runtime


@asynccontextmanager
async def wire(settings: QuantizerSettings, bus: Bus) -> AsyncIterator[list[Duty]]:
    async with open_runtime(settings) as runtime:
        budget, slots = Budget(bus, settings.gpu_budgets), settings.quantize_slots
        quantizer, fidelity = Quantizer(runtime, budget, settings), Fidelity(runtime, budget, settings)
        duties: list[Duty] = [
            Stage(StageName.QUANTIZE, quantizer.quantize, slots, quantizer.clean_up, quantizer.admit),
            Stage(StageName.FIDELITY, fidelity.measure, slots, fidelity.clean_up, fidelity.admit),
        ]
        if settings.mirror_org:
            mirror = Mirror(runtime, settings)
            duties.append(Stage(StageName.MIRROR, mirror.copy, slots, mirror.clean_up))
        yield duties


def main() -> None:
    run_service("quantizer", QuantizerSettings, wire)
