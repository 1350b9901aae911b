"""The platform's own cost, with stages that do nothing: empty, and with a long past."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median

import psutil

from bench.gateway import battles, publish
from bench.pipeline.hollow import STAGES
from bench.platform import Platform, platform
from bench.tables import heading, row
from seatrial_client.roster import Snapshot
from seatrial_common.bus import Bus
from seatrial_common.contract.base import Event
from seatrial_common.contract.events import StatusChanged
from seatrial_common.contract.feedback import Rating
from seatrial_common.ports import free_port
from seatrial_common.tail import tail
from tests.support.waiting import drained, eventually

BURST, RATED = 1000, 1000


@asynccontextmanager
async def services(stack: Platform) -> AsyncIterator[dict[str, tuple[float, psutil.Process]]]:
    """The manager's and the gateway's seconds to ready, and their processes."""
    async with AsyncExitStack() as running:
        found = {}
        for name in ("deployment-manager", "gateway"):
            started = time.perf_counter()
            member = await running.enter_async_context(stack.service(name, gateway_port=free_port(), rating_floor=0))
            found[name] = time.perf_counter() - started, psutil.Process(member.pid)
        for name in STAGES:
            await running.enter_async_context(stack.service(name, "bench.pipeline.hollow", stands_for=name))
        yield found


async def one_by_one(bus: Bus) -> float:
    """Milliseconds from publishing `created` to seeing `deployed`."""
    statuses, times = await bus.client.subscribe(StatusChanged.at()), []
    for _ in range(30):
        await asyncio.sleep(0.2)
        started = time.perf_counter()
        await bus.send("submission.created", {"model_repo": "bench/alone"})
        while json.loads((await statuses.next_msg(60)).data)["status"] != "deployed":
            pass
        times.append(1000 * (time.perf_counter() - started))
    await statuses.unsubscribe()
    return median(times)


async def burst(bus: Bus) -> float:
    """Submissions a second, until the last stage of the last has ended."""
    ends, started = await bus.client.subscribe("submission.stage.profile.>"), time.perf_counter()
    await asyncio.gather(*(bus.send("submission.created", {"model_repo": "bench/burst"}) for _ in range(BURST)))
    for _ in range(BURST):
        await ends.next_msg(120)
    await ends.unsubscribe()
    await drained(bus, "score", "fidelity", "profile")
    return BURST / (time.perf_counter() - started)


async def add_a_past(stack: Platform, submissions: int, battle_count: int) -> None:
    """One real life, copied under other ids, with each consumer moved past the copies."""
    bus = stack.bus
    async with services(stack):
        await bus.send("submission.created", {"model_repo": "past/model"})
        await eventually(lambda: bus.data_at(Event.STREAM, 1))
        await asyncio.sleep(1)
        await bus.send("submission.requested.teardown", {"submission_id": "past-model_v1"})
        await asyncio.sleep(1)
    life = [each for each in (await anext(tail(bus, Event.STREAM, None, 0))).entries if "past-model" in each.subject]
    consumers = [each.config for each in await bus.js.consumers_info(Event.STREAM) if each.config.durable_name]
    for number in range(submissions):
        for index, entry in enumerate(life):
            name, to = f"past-m{number}", bus.client if number % 100 or index else bus.js
            await to.publish(
                entry.subject.replace("past-model", name), entry.data.replace(b"past-model", name.encode())
            )
    await publish(bus, battles([f"past-m{number}_v1" for number in range(RATED)], battle_count))
    for config in consumers:
        await _acknowledge_all(bus, config.durable_name or "")
    async with stack.service("deployment-manager", rating_floor=0):

        async def counted() -> bool:
            await asyncio.sleep(2)
            return sum(each.battles for each in await bus.latest(Rating)) == 2 * battle_count

        await eventually(counted, 900)
        await eventually(lambda: bus.get(Snapshot))


async def _acknowledge_all(bus: Bus, name: str) -> None:
    subscription = await bus.js.pull_subscribe_bind(name, Event.STREAM)
    left = (await subscription.consumer_info()).num_pending
    while left:
        for message in await subscription.fetch(min(left, 5000), timeout=60):
            await message.ack()
            left -= 1


async def measure(past: int) -> None:
    columns = ("Manager ready s", "MB", "Gateway ready s", "MB", "`created` to `deployed` ms", "Burst, a second")
    heading("Stages that do nothing", "Past submissions", "Battles", *columns)
    for submissions, battle_count in ((0, 0), (past, 10 * past)):
        async with platform() as stack:
            if submissions:
                await add_a_past(stack, submissions, battle_count)
            async with services(stack) as started:
                await asyncio.sleep(5)
                latency, rate = await one_by_one(stack.bus), await burst(stack.bus)
                each = [cell for ready, it in started.values() for cell in (ready, it.memory_info().rss // 10**6)]
                row(submissions, battle_count, *each, round(latency), round(rate))
