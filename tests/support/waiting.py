"""Waits for a condition, never for a time."""

import asyncio
import inspect
import time

from seatrial_common.contract.events import Outcome, StatusChanged
from seatrial_common.queries.flow import current_flow
from seatrial_common.records.readiness import consumer_name
from tests.support.services import ANNOUNCERS

MEASURES = ("fidelity", "score", "profile")


async def eventually(probe, seconds=120):
    """The probe's first true answer."""
    give_up = time.monotonic() + seconds
    while True:
        answer = probe()
        if inspect.isawaitable(answer):
            answer = await answer
        if answer:
            return answer
        assert time.monotonic() < give_up, f"still waiting after {seconds} s"
        await asyncio.sleep(0.02)


async def outcome_of(bus, submission_id, stage, run=1):
    return await eventually(lambda: bus.get(Outcome, stage=stage, submission_id=submission_id, run=run))


async def status_is(bus, submission_id, wanted, run=1, seconds=120):
    async def probe():
        status = await bus.get(StatusChanged, submission_id=submission_id)
        here = status and status.run == run
        assert not (here and status.status == "failed" and wanted != "failed"), status.reason
        return here and status.status == wanted and status

    return await eventually(probe, seconds)


async def drained(bus, *consumers):
    """Returns when the consumers have acknowledged everything.

    A stage's name stands for its consumer, and for those that announce that it is ready.
    """
    stages = (await current_flow(bus)).by_name.keys() & consumers
    names = [consumer_name(name) if name in stages else name for name in consumers]
    if stages:
        existing = {each.name for each in await bus.js.consumers_info("SUBMISSIONS")}
        names = [*existing & {*ANNOUNCERS, "outcomes", "releases"}, *names]

    async def probe():
        infos = [await bus.js.consumer_info("SUBMISSIONS", name) for name in names]
        return not any(info.num_pending or info.num_ack_pending for info in infos)

    await eventually(probe)


async def events(bus, kind, **tokens):
    return [stored.event async for stored in bus.history(kind, **tokens)]
