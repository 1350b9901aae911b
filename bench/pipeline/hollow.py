"""A service with the real workers, whose stages do nothing. SEATRIAL_STANDS_FOR says which one it stands for."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seatrial_common.contract.base import Record
from seatrial_common.contract.events import StageName
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.service import Component, run_service
from seatrial_common.settings import ServiceSettings
from seatrial_common.stages.run import Run
from seatrial_deployer.health import publish_endpoint
from tests.support.services import built_in

STAGES = {
    "quantizer": (StageName.QUANTIZE, StageName.FIDELITY),
    "deployer": (StageName.DEPLOY, StageName.TEARDOWN),
    "stress-checker": (StageName.STRESS_CHECK,),
    "scorer": (StageName.SCORE,),
    "profiler": (StageName.PROFILE,),
}


async def nothing(run: Run) -> Record:
    if run.stage is StageName.DEPLOY:
        await publish_endpoint(run.bus, run.id, run.number, "http://127.0.0.1:1")
    return Record()


@asynccontextmanager
async def wire(_settings: ServiceSettings, _bus: Bus) -> AsyncIterator[list[Component]]:
    yield [built_in(stage, nothing, slots=4) for stage in STAGES[os.environ["SEATRIAL_STANDS_FOR"]]]


if __name__ == "__main__":
    run_service(os.environ["SEATRIAL_STANDS_FOR"], ServiceSettings, wire)
