"""The platform's own cost, with stages that do nothing: empty, and with a long past."""

import asyncio
import json
import re
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

import psutil
from nats.js.api import ConsumerConfig

from bench.gateway.ratings import battles, publish
from bench.pipeline.hollow import STAGES
from bench.platform import Platform, platform
from bench.tables import heading, row
from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.base import Event
from seatrial_common.contract.events import LogLine, StatusChanged
from seatrial_common.contract.feedback import Rating
from seatrial_common.messaging.bus import Bus
from seatrial_common.process.ports import free_port
from seatrial_common.records.indexes import LiveSnapshot
from tests.chaos.checker import whole
from tests.support.waiting import MEASURES, drained, eventually, outcome_of, status_is

BURST = 1000
RATED = 1000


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


def _body(name: str) -> dict[str, str]:
    return {"model_repo": f"bench/{name}", "request_id": uuid.uuid4().hex}


async def one_by_one(bus: Bus) -> float:
    """Milliseconds from publishing `created` to seeing `deployed`."""
    statuses = await bus.client.subscribe(StatusChanged.at())
    times = []
    for _ in range(30):
        await asyncio.sleep(0.5)
        started = time.perf_counter()
        await bus.send("submission.created", _body("alone"))
        while json.loads((await statuses.next_msg(60)).data)["status"] != "deployed":
            pass
        times.append(1000 * (time.perf_counter() - started))
    await statuses.unsubscribe()
    return median(times)


async def burst(bus: Bus) -> float:
    """Submissions a second, until the last stage of the last has ended."""
    ends = await bus.client.subscribe("submission.stage.profile.>")
    started = time.perf_counter()
    await asyncio.gather(*(bus.send("submission.created", _body(f"burst{number % 50}")) for number in range(BURST)))
    for _ in range(BURST):
        await ends.next_msg(120)
    await ends.unsubscribe()
    await drained(bus, "score", "fidelity", "profile")
    return BURST / (time.perf_counter() - started)


async def add_a_past(stack: Platform, submissions: int, battle_count: int) -> None:
    """One real life with its log, copied under other ids, with each consumer moved past the copies."""
    bus = stack.bus
    async with services(stack):
        await submit(bus, {"model_repo": "past/model"})
        for stage in MEASURES:
            await outcome_of(bus, "past-model_v1", stage)
        await request(bus, "teardown", "past-model_v1")
        await status_is(bus, "past-model_v1", "torndown")
        await drained(bus, "outcomes", "releases")
    life = await whole(bus, Event.STREAM)
    log = await whole(bus, LogLine.STREAM)
    consumers = [each.config for each in await bus.js.consumers_info(Event.STREAM) if each.config.durable_name]
    for number in range(submissions):
        name = f"past-m{number}"
        for index, entry in enumerate([*life, *log]):
            stem, _, last = (subject := entry.subject.replace("past-model", name)).rpartition(".")
            if stem == "submission.receipt":
                subject = f"{stem}.{int(last) + (number + 1) * len(life)}"
            elif stem in ("seatrial.index.slug", "seatrial.index.request"):
                subject = f"{stem}.{uuid.uuid4().hex}"
            to = bus.client if number % 20 or index not in (0, len(life)) else bus.js  # An answer paces the rest.
            await to.publish(subject, entry.data.replace(b"past-model", name.encode()))
    await publish(bus, battles([f"past-m{number}_v1" for number in range(RATED)], battle_count))
    for config in consumers:
        await _acknowledge_all(bus, config)
    async with stack.service("deployment-manager", rating_floor=0):

        async def counted() -> bool:
            await asyncio.sleep(2)
            return sum(each.battles for each in await bus.latest(Rating)) == 2 * battle_count

        await eventually(counted, 900)
        await eventually(lambda: bus.get(LiveSnapshot))


async def _acknowledge_all(bus: Bus, config: ConsumerConfig) -> None:
    """Its service puts the limit back."""
    await bus.js.add_consumer(Event.STREAM, replace(config, max_ack_pending=-1))
    subscription = await bus.js.pull_subscribe_bind(config.durable_name, Event.STREAM)
    left = (await subscription.consumer_info()).num_pending
    while left:
        for message in await subscription.fetch(min(left, 5000), timeout=60):
            await message.ack()
            left -= 1


def _memory(process: psutil.Process) -> str:
    peak, resident = re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return f"{int(resident) * 1024 // 10**6} ({int(peak) * 1024 // 10**6})"


async def measure(past: int) -> None:
    started_columns = (title for name in ("Manager", "Gateway") for title in (f"{name} ready s", "MB (peak)"))
    columns = (*started_columns, "`created` to `deployed` ms", "Burst, a second")
    heading("Stages that do nothing", "Past submissions", "Battles", *columns)
    for submissions, battle_count in ((0, 0), (past, 10 * past)):
        async with platform() as stack:
            if submissions:
                await add_a_past(stack, submissions, battle_count)
            async with services(stack) as started:
                await asyncio.sleep(5)
                latency = await one_by_one(stack.bus)
                rate = await burst(stack.bus)
                each = [cell for ready, it in started.values() for cell in (ready, _memory(it))]
                row(submissions, battle_count, *each, round(latency), round(rate))
