"""Backs an installation up, loses it and restores it, by the steps of docs/how-to/operations.md.

NATS's pods stay pending here, so its volumes are the folders of the servers that stand in for them.
"""

import asyncio
import json
import shutil

from seatrial_common.contract.events import HealthChanged
from tests.cluster.rig.chart import ROOT
from tests.support.waiting import eventually

SERVICES = "app.kubernetes.io/name=seatrial,app.kubernetes.io/instance=seatrial"
RECORDER = f"{SERVICES},app.kubernetes.io/component=recorder"
PAUSED = ("gc", "teardown")


async def back_up_lose_and_restore(release, store, deployed, folder):
    assert f"kubectl scale deployment -l {SERVICES} " in (ROOT / "docs/how-to/operations.md").read_text()
    kube, namespace = release.kube, release.namespace
    volumes = {server.process.folder / "data": folder / server.name for server in release.servers}

    async def stop_nats():
        await asyncio.gather(*(server.stop() for server in release.servers))

    async def start_nats():
        await asyncio.gather(*(server.start() for server in release.servers))

    def scale_services(replicas, selector=SERVICES):
        for each in kube.all("Deployment", namespace, labelSelector=selector):
            name, body = f"{each['metadata']['name']}/scale", {"spec": {"replicas": replicas}}
            kube.call("PATCH", "Deployment", namespace, name, body, "application/merge-patch+json")

    for name in PAUSED:
        await release.cli("pause", name)
    await stop_nats()
    for volume, snapshot in volumes.items():
        shutil.copytree(volume, snapshot)
    await start_nats()
    assert release.pods(RECORDER)
    scale_services(0, RECORDER)
    await eventually(lambda: not release.pods(RECORDER))
    objects = {uri: store.get(uri) for uri in store.find(store.uri(""))}

    scale_services(0)
    await eventually(lambda: not release.pods(f"{SERVICES},app.kubernetes.io/component!=nats"))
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
    scale_services(1)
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
        for name in PAUSED:
            await release.cli("resume", name)
        assert json.loads(await release.cli("gc", "--json")) == []

    async def answers():
        url, key = release.gateway_access()
        reply = await release.cli("chat", deployed, "Hello", "--key", key, "--json", gateway_url=url, check=False)
        return json.loads(reply).get("predictions")

    await eventually(answers)
