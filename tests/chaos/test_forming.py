"""A service that starts while NATS has fewer servers than a stream has copies."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from seatrial_cli.stack.member import Member
from seatrial_common.messaging.bus import Bus
from seatrial_common.messaging.streams import STREAMS
from seatrial_common.process.ports import free_port
from seatrial_common.settings import BusSettings
from tests.chaos.servers import nats_cluster
from tests.support.nats_servers import start_as_a_kubelet_would
from tests.support.waiting import eventually

MANAGER = Path(sys.executable).with_name("seatrial-deployment-manager")


async def test_a_service_waits_for_the_last_server_and_says_so(tmp_path, monkeypatch):
    (*early, late), url = nats_cluster(tmp_path, 3)
    for name, value in {"NATS_URL": url, "STREAM_REPLICAS": 3, "HEALTH_PORT": (port := free_port())}.items():
        monkeypatch.setenv(f"SEATRIAL_{name}", str(value))
    service = Member(tmp_path, "manager", [MANAGER], os.environ, f"http://127.0.0.1:{port}/readyz")
    try:
        await asyncio.gather(*map(start_as_a_kubelet_would, early))
        ready = asyncio.create_task(service.start())
        await asyncio.sleep(0)
        await eventually(lambda: ready.done() or "SEATRIAL_STREAM_REPLICAS" in service.process.output.read_text())
        assert not ready.done(), service.process.output.read_text()
        await asyncio.gather(start_as_a_kubelet_would(late), ready)
        async with Bus.connect(BusSettings(), "tests") as bus:
            assert {(await bus.js.stream_info(each.name)).config.num_replicas for each in STREAMS} == {3}
    finally:
        for member in (service, *early, late):
            member.process.stop(grace=0)


def test_copies_without_a_cluster_are_refused_by_name(nats_server, monkeypatch):
    monkeypatch.setenv("SEATRIAL_STREAM_REPLICAS", "3")
    monkeypatch.setenv("SEATRIAL_HEALTH_PORT", str(free_port()))
    done = subprocess.run([MANAGER], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert (done.returncode, "Traceback" in done.stdout) == (1, False), done.stdout
    assert "SEATRIAL_STREAM_REPLICAS" in done.stdout
