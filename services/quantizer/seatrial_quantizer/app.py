from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.contract.events import StageName
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_common.stages.worker import Stage
from seatrial_quantizer.settings import QuantizerSettings
from seatrial_quantizer.stages.fidelity import Fidelity
from seatrial_quantizer.stages.mirror import Mirror
from seatrial_quantizer.stages.quantize import Quantizer
from seatrial_runtimes.budget import Budget
from seatrial_runtimes.factory import open_runtime


@asynccontextmanager
async def lifespan(settings: QuantizerSettings, bus: Bus) -> AsyncIterator[list[Component]]:
    async with open_runtime(settings) as runtime:
        budget = Budget(bus, settings.gpu_budgets)
        slots = settings.quantize_slots
        quantizer = Quantizer(runtime, budget, settings)
        fidelity = Fidelity(runtime, budget, settings)
        duties: list[Component] = [
            Stage(StageName.QUANTIZE, quantizer.quantize, slots, quantizer.clean_up, quantizer.admit),
            Stage(StageName.FIDELITY, fidelity.measure, slots, fidelity.clean_up, fidelity.admit),
        ]
        if settings.mirror_org:
            mirror = Mirror(runtime, settings)
            duties.append(Stage(StageName.MIRROR, mirror.copy, slots, mirror.clean_up))
        yield duties


def main() -> None:
    run_service("quantizer", QuantizerSettings, lifespan)
