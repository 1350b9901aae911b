import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest

from seatrial_common.contract.events import StageName
from seatrial_common.settings import HardwareSettings
from seatrial_common.stages import cores
from seatrial_common.stages.claims import Kind
from seatrial_common.stages.run import Run
from tests.support.services import accept
from tests.support.waiting import eventually


@pytest.fixture
async def new_run(bus, monkeypatch):
    for name in ("_POLL_SECONDS", "_URGENT_POLL_SECONDS", "_SETTLE_SECONDS"):
        monkeypatch.setattr(cores, name, 0.01)
    return partial(Run, bus, HardwareSettings(), await accept(bus), 1, StageName.SCORE)


class Steps:
    """Notes what happens to steps that last until `may_end` is set."""

    def __init__(self):
        self.events, self.may_end = [], asyncio.Event()

    async def step(self, name):
        self.events.append(f"{name} begins")
        try:
            await self.may_end.wait()
        except asyncio.CancelledError:
            self.events.append(f"{name} stops")
            raise
        return len(self.events)

    @asynccontextmanager
    async def measuring(self, run, kind, name, is_required=False):
        task = asyncio.create_task(cores.Measurement(run, kind, is_required)(partial(self.step, name)))
        try:
            yield task
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def sees(self, event):
        async def has_happened():
            return event in self.events

        await eventually(has_happened)


async def until_waiting(run):
    await eventually(lambda: run.waiting_for == "turn")


@pytest.mark.parametrize("lease", [cores.check_lease, cores.shared_lease])
async def test_a_measurement_stops_before_urgent_work_begins_and_is_repeated_after_it(new_run, lease):
    steps, measured = Steps(), new_run()
    async with steps.measuring(measured, Kind.TIMING, "profile") as profile:
        await steps.sees("profile begins")
        async with lease(new_run()):
            steps.events.append("urgent begins")
            steps.may_end.set()
            await until_waiting(measured)  # A waiting run's deadline is stopped.
            steps.events.append("urgent ends")
        assert await profile == 5
    assert steps.events == ["profile begins", "profile stops", "urgent begins", "urgent ends", "profile begins"]


async def test_a_score_that_a_floor_needs_goes_before_fidelity_and_after_an_evaluation(new_run):
    steps = Steps()
    async with steps.measuring(new_run(), Kind.FIDELITY, "fidelity"):
        await steps.sees("fidelity begins")
        async with steps.measuring(new_run(), Kind.SCORE, "score", is_required=True):
            await steps.sees("score begins")
            async with cores.check_lease(new_run()):
                assert steps.events == ["fidelity begins", "fidelity stops", "score begins", "score stops"]


async def test_a_timing_that_a_wake_has_overlapped_is_repeated(new_run):
    steps, measured = Steps(), new_run()
    async with steps.measuring(measured, Kind.TIMING, "profile") as profile:
        await steps.sees("profile begins")
        async with cores.shared_lease(new_run(), wait=False):
            steps.may_end.set()
            await until_waiting(measured)
        await profile
    assert steps.events.count("profile begins") == 2


async def test_a_timing_is_repeated_if_a_wake_begins_and_the_step_ends_during_one_reading(new_run, monkeypatch):
    steps, measured, read = Steps(), new_run(), cores.held_keys
    has_read, may_return = asyncio.Event(), asyncio.Event()

    async def read_slowly(bus, keys):
        async for key in read(bus, keys):
            yield key
        if steps.events:
            has_read.set()
            await may_return.wait()

    monkeypatch.setattr(cores, "held_keys", read_slowly)
    async with steps.measuring(measured, Kind.TIMING, "profile") as profile:
        await has_read.wait()
        async with cores.shared_lease(new_run(), wait=False):
            steps.may_end.set()
            may_return.set()
            await eventually(lambda: profile.done() or measured.waiting_for == "turn")
        await profile
    assert steps.events.count("profile begins") == 2


async def test_an_overdue_measurement_goes_before_later_urgent_work_and_is_not_interrupted(new_run, monkeypatch):
    monkeypatch.setattr(cores, "is_overdue", lambda seconds: seconds > 0)
    steps, measured, later = Steps(), new_run(), new_run()

    async def check():
        async with cores.check_lease(later):
            steps.events.append("check begins")

    async with asyncio.TaskGroup() as tasks:
        async with cores.shared_lease(new_run()):
            tasks.create_task(cores.Measurement(measured, Kind.SCORE)(partial(steps.step, "score")))
            await steps.sees("score begins")
        tasks.create_task(check())
        await until_waiting(later)
        steps.may_end.set()
    assert steps.events == ["score begins", "check begins"]


async def test_however_they_race_a_timing_runs_alone_and_checks_take_turns(new_run):
    inside, seen = [], set()

    async def step(name):
        inside.append(name)
        seen.add(tuple(sorted(inside)))
        try:
            await asyncio.sleep(0.02)
        finally:
            inside.remove(name)

    async def leased(lease, name):
        async with lease(new_run()):
            await step(name)

    works = [
        lambda: cores.Measurement(new_run(), Kind.TIMING)(partial(step, "timing")),
        partial(leased, cores.check_lease, "check"),
        partial(leased, cores.shared_lease, "loading"),
    ]
    await asyncio.gather(*(work() for work in works * 3))
    assert {each for each in seen if "timing" in each} == {("timing",)}
    assert max(each.count("check") for each in seen) == 1
