import asyncio
import random

from seatrial_common.contract.events import StageName
from seatrial_common.settings import HardwareSettings
from seatrial_common.stages import cores
from seatrial_common.stages.run import Run
from tests.support.services import accept


async def test_a_measurement_runs_alone_and_heavy_work_runs_together(bus):
    run = Run(bus, HardwareSettings(), await accept(bus), 1, StageName.SCORE)
    inside, seen, chance = [], set(), random.Random(0)

    async def work(kind):
        for _ in range(3):
            await asyncio.sleep(chance.random() / 20)
            async with kind(run):
                inside.append(kind.__name__)
                seen.add(tuple(sorted(inside)))
                await asyncio.sleep(0.1)
                inside.remove(kind.__name__)

    await asyncio.gather(*(work(kind) for kind in (cores.exclusive_lease, cores.shared_lease, cores.check_lease) * 2))
    assert {each for each in seen if "exclusive_lease" in each} == {("exclusive_lease",)}
    assert max(each.count("check_lease") for each in seen) == 1
    assert max(each.count("shared_lease") for each in seen) == 2
