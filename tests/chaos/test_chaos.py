"""CHAOS_FAULTS and CHAOS_SEED set the length and the seed. Filling the disk needs the right to mount a tmpfs."""

import asyncio
import json
import os
import random
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest

from seatrial_client.submissions import request, submit
from seatrial_common.contract.events import StatusChanged
from seatrial_common.settings import StoreSettings
from seatrial_common.store import Store
from tests.chaos.checker import settled, violations
from tests.chaos.doomed import PLANTED
from tests.chaos.nemesis import Nemesis
from tests.chaos.world import running_world
from tests.support.stack import Stack
from tests.support.waiting import status_is

FAULTS, SEED = int(os.getenv("CHAOS_FAULTS") or 25), int(os.getenv("CHAOS_SEED") or 1)

pytestmark = pytest.mark.timeout(600 + 4 * FAULTS)


@pytest.fixture
def small_disk(home):
    (folder := home / "workloads").mkdir(parents=True)
    mounted = not subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=32m", "none", folder], capture_output=True
    ).returncode
    yield
    if mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


async def test_faults_break_nothing_and_the_checker_catches_a_planted_bug(home, models, small_disk):
    async with running_world(home, models) as world:
        await (nemesis := Nemesis(world, SEED)).run(FAULTS, pause=0.8)
        given = (await submit(world.bus, {"model_repo": "org/one"})).submission_id
        found = await settled(world, 300)
        statuses = Counter([each.event.status.value async for each in world.bus.history(StatusChanged)])
        print(f"\n{nemesis.injected.total()} faults, {len(world.nats)} NATS: {dict(nemesis.injected.most_common())}")
        print(f"Statuses: {dict(statuses)}")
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
        with Stack(home, models) as stack:
            async with stack.connect() as bus:
                await submit(bus, {"model_repo": str(models / "tiny"), "profile": chance.choice(["s0", "q4"])})
            await asyncio.sleep(chance.uniform(0, 8))
            stack.process.kill()
    with Stack(home, models) as stack:
        s3, gateways = stack.description["s3"], [stack.description["gateway_url"]]
        store = Store(StoreSettings(**{f"s3_{key}": value for key, value in s3.items()}))
        async with stack.connect() as bus:
            world = SimpleNamespace(bus=bus, store=store, home=home, gateways=gateways, secrets=[s3["secret_key"]])
            assert await settled(world, 400) == []
