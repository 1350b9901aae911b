"""Programs that were written against the first release's modules."""

import asyncio
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from seatrial_common.settings import ServiceSettings
from tests.support.services import QUICK, accept, running
from tests.support.waiting import eventually, outcome_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

RELEASED = Path(__file__).parent / "data" / "format-1" / "names.txt"


def test_every_module_and_name_still_imports():
    lines = [line.split() for line in RELEASED.read_text().splitlines()]
    gone = [f"{it}.{name}" for it, *names in lines for name in names if not hasattr(importlib.import_module(it), name)]
    assert gone == []
    assert all(importlib.import_module(module) for module, *_ in lines)


@pytest.mark.parametrize(
    ("statement", "successor"),
    [
        ("import seatrial_common.bus", "seatrial_common.messaging.bus"),
        ("from seatrial_common import tracing", "seatrial_common.telemetry.tracing"),
        ("from seatrial_gateway.api.watching import *; events", "seatrial_gateway.api.events"),
        ("from seatrial_common.errors import typed", "seatrial_common.errors.as_seatrial_error"),
    ],
)
def test_a_program_is_warned_at_its_own_line(statement, successor):
    done = subprocess.run([sys.executable, "-c", statement], capture_output=True, text=True, check=True)
    assert done.stderr.startswith("<string>:1: DeprecationWarning")
    assert f"See {successor}." in done.stderr


async def test_a_worker_and_a_consumer_of_the_first_release_still_work(bus):
    from seatrial_common.consumer import Consumer, Later, Reaction
    from seatrial_common.harness import Stage, StageName

    from seatrial_common.contract.flow import CUES, GATES
    from seatrial_common.contract.results import TeardownResult

    seen = []

    async def work(run):
        assert run.stage is StageName.QUANTIZE
        return TeardownResult(name=await run.bus.patiently(lambda: asyncio.sleep(0, "old")))

    async def handle(delivery):
        seen.append(CUES[StageName.QUANTIZE].starts(delivery.read(CUES[StageName.QUANTIZE].kind)))
        return Later(0) if len(seen) == 1 else None

    settings = ServiceSettings(**QUICK)
    await (consumer := Consumer(bus, Reaction("theirs", "submission.status.*", handle), settings)).declare()
    consuming = asyncio.create_task(consumer.run())
    async with running([Stage(StageName.QUANTIZE, work, 1)], settings):
        await accept(bus)
        assert (await outcome_of(bus, "model_v1", "quantize")).result == {"name": "old"}
        await eventually(lambda: seen == [True, True])
    consuming.cancel()
    assert GATES == ("quantize", "fidelity", "deploy", "stress-check")
