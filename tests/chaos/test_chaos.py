"""CHAOS_FAULTS and CHAOS_SEED set the length and the seed. Filling the disk needs the right to mount a tmpfs."""

import asyncio
import json
import os
import random
import subprocess
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
from yarl import URL

from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.events import StatusChanged
from seatrial_common.errors import OutageError
from seatrial_common.settings import StoreSettings
from seatrial_common.storage.store import Store
from tests.chaos.application import Application
from tests.chaos.checker import settled, violations
from tests.chaos.doomed import PLANTED
from tests.chaos.nemesis import Nemesis, fill
from tests.chaos.world import running_world
from tests.support.gateway import Client
from tests.support.stack import Stack
from tests.support.waiting import events, eventually, status_is

FAULTS, SEED = int(os.getenv("CHAOS_FAULTS") or 25), int(os.getenv("CHAOS_SEED") or 1)

pytestmark = pytest.mark.timeout(600 + 4 * FAULTS)


@contextmanager
def tmpfs(folder, size):
    """Yields whether it could be mounted."""
    folder.mkdir(parents=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder]
    mounted = not subprocess.run(command, capture_output=True).returncode
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def small_disk(home):
    with tmpfs(home / "workloads", "32m"):
        yield


async def violations_of(stack):
    s3, gateways = stack.description["s3"], [stack.description["gateway_url"]]
    secrets = [s3["secret_key"], stack.description["admin_key"], URL(stack.description["nats_url"]).password]
    store = Store(StoreSettings(**{f"s3_{key}": value for key, value in s3.items()}))

    async def checked():
        with suppress(OutageError):  # After a full disk, Garage may still be restarting when NATS is back.
            return {"violations": await settled(world, 400)}

    async with stack.connect() as bus:
        world = SimpleNamespace(
            bus=bus, store=store, home=stack.home, gateways=gateways, headers=stack.headers, secrets=secrets
        )
        return (await eventually(checked, 500))["violations"]


async def test_faults_break_nothing_and_the_checker_catches_a_planted_bug(home, models, small_disk):
    async with running_world(home, models) as world:
        world.application = application = Application(world, SEED)
        await application.deploy()
        async with application.running():
            await (nemesis := Nemesis(world, application, SEED)).run(FAULTS, pause=0.8)
            while not (application.answers["plain", application.spare] or application.failures):
                await nemesis.kill_the_model_of_an_alias("plain")  # So that no run passes without falling back.
                await application.call(world.gateways[0], "plain")
                await asyncio.sleep(1)
        given = (await submit(world.bus, {"model_repo": "org/one", "dedicated": True})).submission_id
        found = await settled(world, 300)
        statuses = Counter([each.event.status.value async for each in world.bus.history(StatusChanged)])
        print(f"\n{nemesis.injected.total()} faults, {len(world.nats)} NATS: {dict(nemesis.injected.most_common())}")
        print(f"Statuses: {dict(statuses)}")
        print(f"Answers: {dict(application.answers)}; {len(application.failures)} errors")
        print(f"Alias events: {dict(Counter(each.action for each in await events(world.bus, Alias)))}")
        print(f"Webhooks: {len(world.receiver.taken)}")
        assert found == []

        (world.doom / PLANTED).touch()
        await request(world.bus, "teardown", given)
        last = await status_is(world.bus, given, "torndown")
        await world.bus.send(last.subject, last.model_dump(mode="json"))
        caught = json.dumps(await violations(world))
        assert all(words in caught for words in ("has no owner", "processes run for", "illegal step"))


@pytest.mark.skipif("CHAOS_FAULTS" not in os.environ, reason="tests/system/test_crashes.py kills it once")
async def test_killing_seatrial_up_again_and_again_breaks_nothing(home, models):
    chance = random.Random(SEED)
    for _ in range(1 + FAULTS // 100):
        with Stack(home, models, SEATRIAL_ACK_WAIT="2") as stack:
            async with stack.connect() as bus:
                await submit(bus, {"model_repo": str(models / "tiny"), "profile": chance.choice(["s0", "q4"])})
            await asyncio.sleep(chance.uniform(0, 8))
            stack.process.kill()
    with Stack(home, models, SEATRIAL_ACK_WAIT="2") as stack:
        assert await violations_of(stack) == []


async def test_a_full_home_disk_is_named_and_then_outlived(home, models):
    async def says(method, path, body=None, code=None):
        said = await api(method, path, body, status=None)
        return said.get("code") == code and said

    chance, given = random.Random(SEED), []
    with tmpfs(home, "400m") as mounted:
        if not mounted:
            pytest.skip("it may not mount a tmpfs")
        with Stack(home, models, SEATRIAL_ACK_WAIT="2") as stack:
            async with aiohttp.ClientSession(headers=stack.headers) as session, stack.connect() as bus:
                api = Client(stack.description["gateway_url"], session)
                for _ in range(1 + FAULTS // 100):
                    body = {"model_repo": str(models / "tiny"), "profile": chance.choice(["s0", "q4"])}
                    given.append((await eventually(partial(says, "POST", "/models/submit", body)))["submission_id"])
                    await asyncio.sleep(chance.uniform(0, 8))
                    fill(filler := home / "filler")
                    for _ in range(4):  # What another publisher writes meanwhile finds the disk full too.
                        await bus.client.publish("submission.feedback", bytes(2**16))
                    assert (await api("POST", "/models/submit", body, status=503))["code"] == "disk_full"
                    assert await says("GET", "/readyz", code="disk_full")
                    assert "is full" in (await asyncio.to_thread(stack.cli, "submit", "a/b", check=False)).stderr
                    await asyncio.sleep(chance.uniform(0, 15))
                    filler.unlink()
                await eventually(partial(says, "POST", "/models/submit", body))
                for name in given:
                    await status_is(bus, name, "deployed")
            assert await violations_of(stack) == []
