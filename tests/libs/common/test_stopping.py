import asyncio
import signal
import subprocess
import sys

import psutil

from seatrial_common.errors import OutageError
from seatrial_common.messaging import broker
from seatrial_common.settings import ServiceSettings
from tests.support.services import QUICK, running
from tests.support.waiting import eventually

STUCK = """
import asyncio, contextlib, signal
from seatrial_common import settings
from seatrial_common.process import service

service.STOP_SECONDS = 0.1

async def stuck():
    try:
        signal.raise_signal(signal.SIGTERM)
        await asyncio.Future()
    finally:
        await asyncio.Future()

service.run_service("stuck", settings.ServiceSettings, lambda *_: contextlib.nullcontext([stuck]))
"""


async def test_a_loop_that_fails_as_it_is_cancelled_is_not_started_again(nats_server):
    starts = []

    async def loop():
        starts.append(True)
        try:
            if len(starts) == 1:
                await asyncio.Future()
        except asyncio.CancelledError:
            raise OutageError("bus_unreachable", "NATS is away.", "Check NATS.") from None

    async with running([loop], ServiceSettings(**QUICK)):
        await nats_server.stop()
    assert len(starts) == 1


async def test_the_broker_closes_only_after_the_server_has_read_that_its_pulls_are_withdrawn(
    bus, nats_server, monkeypatch
):
    monkeypatch.setattr(broker, "_FLUSH_SECONDS", 120)
    resumed = []

    def resume():
        resumed.append(True)
        nats_server.process.send(signal.SIGCONT)

    async with broker.connect_broker(bus):
        nats_server.process.send(signal.SIGSTOP)
        await eventually(lambda: psutil.Process(nats_server.process.pid).status() == psutil.STATUS_STOPPED)
        asyncio.get_running_loop().call_later(0.3, resume)
    assert resumed


def test_a_service_whose_clean_up_never_ends_exits_all_the_same(nats_server):
    done = subprocess.run([sys.executable, "-c", STUCK], capture_output=True, text=True, timeout=150)
    assert (done.returncode, "did not stop within" in done.stderr) == (1, True)
