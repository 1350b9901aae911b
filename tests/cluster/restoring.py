"""Backs an installation up, loses it and restores it, with the commands of docs/how-to/operations.md.

NATS's pods stay pending here, so its volumes are the folders of the servers that stand in for them.
"""

import asyncio
import json
import re
import shutil

from seatrial_common.contract.events import HealthChanged
from tests.support.nats_servers import start_as_a_kubelet_would
from tests.support.page_blocks import block_with, blocks_of
from tests.support.waiting import eventually

NATS_IS_READY = "kubectl rollout status statefulset seatrial-nats\n"


async def back_up_lose_and_restore(release, store, deployed, folder):
    kube, namespace = release.kube, release.namespace
    volumes = {server.process.folder / "data": folder / server.name for server in release.servers}
    steps = [block for block in blocks_of("operations", "sh") if re.search("kubectl|resume", block)]
    selector = re.search("^SEATRIAL=(.+)", block_with("operations", "SEATRIAL="))[1]

    async def next_step():
        """Here each service has one replica, and the test itself starts NATS and waits for it."""
        script = steps.pop(0).replace("--replicas 2", "--replicas 1").replace(NATS_IS_READY, "")
        await asyncio.to_thread(release.shell, script, SEATRIAL=selector, **release.account("operator"))

    async def stop_nats():
        await asyncio.gather(*(server.stop() for server in release.servers))

    async def start_nats():
        await asyncio.gather(*map(start_as_a_kubelet_would, release.servers))

    await next_step()
    await stop_nats()
    for volume, snapshot in volumes.items():
        shutil.copytree(volume, snapshot)
    await start_nats()
    await next_step()
    assert release.pods("app.kubernetes.io/component=recorder") == []
    objects = {uri: store.get(uri) for uri in store.find(store.uri(""))}
    await next_step()

    await next_step()
    assert release.pods(selector) == []
    await stop_nats()
    (lost,) = release.pods("seatrial/stage")  # The selector has spared the model.
    for volume in volumes:
        shutil.rmtree(volume)
    store.remove(store.uri(""))
    for kind in ("InferenceService", "Deployment", "Service"):
        for each in kube.all(kind, namespace, labelSelector="seatrial/stage"):
            kube.delete(kind, namespace, each["metadata"]["name"], propagationPolicy="Background")
    await eventually(lambda: not release.pods("seatrial/stage"))

    for volume, snapshot in volumes.items():
        shutil.copytree(snapshot, volume)
    for uri, data in objects.items():
        store.put(uri, data)
    await start_nats()
    await next_step()
    await eventually(release.rolled_out)

    async with release.connect("client") as bus:

        async def is_back():
            health = await bus.get(HealthChanged, submission_id=deployed, run=1)
            return health.health == "healthy" and health.time.isoformat() > restarted

        (pod,) = await eventually(lambda: release.pods("seatrial/stage"))
        assert pod["metadata"]["uid"] != lost["metadata"]["uid"]
        restarted = pod["metadata"]["creationTimestamp"].removesuffix("Z")
        await eventually(is_back)
        assert "gc_paused" in await release.cli("gc", "--json", check=False)  # The pause was part of the backup.
        await next_step()
        assert steps == []
        assert json.loads(await release.cli("gc", "--json")) == []

    async def answers():
        url, key = release.gateway_access()
        reply = await release.cli("chat", deployed, "Hello", "--key", key, "--json", gateway_url=url, check=False)
        return json.loads(reply).get("predictions")

    await eventually(answers)
