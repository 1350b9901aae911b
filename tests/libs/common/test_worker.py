"""The delivery guarantees, on a real JetStream."""

import asyncio
import os
import sys

import pytest

from seatrial_common.contract.events import Outcome, Progress, Released, Repeated, Rerun, StageName
from seatrial_common.contract.results import TeardownResult
from seatrial_common.errors import FinalError, NotReadyError, OutageError, PlatformError, SubmissionError
from seatrial_common.records.readiness import StageReady
from seatrial_common.settings import ServiceSettings
from seatrial_common.stages import cores
from seatrial_common.stages.announcements import announce_ready_stages
from tests.support.services import ANNOUNCERS, NO_REDELIVERY, QUICK, accept, built_in, end_stage, running, set_status
from tests.support.waiting import drained, events, eventually, outcome_of

DONE = TeardownResult(name="done")
FATAL = """
import asyncio, contextlib, os
from seatrial_common import settings
from seatrial_common.process import service
from seatrial_common.records import attempts
from tests.support.services import built_in

attempts.MAX_CRASHES = 2

async def work(run):
    while {lasts} and not await run.bus.get(attempts.Attempts, consumer="ready-quantize"):
        await asyncio.sleep(0.02)
    os._exit(9)

duties = [built_in("quantize", work)]
service.run_service("doomed", settings.ServiceSettings, lambda *_: contextlib.nullcontext(duties))
"""


def worker(work, stage=StageName.QUANTIZE, slots=1, cleanup=None, **settings):
    return running([built_in(stage, work, slots, cleanup)], ServiceSettings(**{**QUICK, "max_attempts": 3, **settings}))


def failing(error, times):
    calls = []

    async def work(run):
        calls.append(run.id)
        if len(calls) <= times:
            raise error
        return DONE

    return work, calls


class Gate:
    """Work that goes on until it is let through."""

    def __init__(self):
        self.entered, self.cancelled, self.open = [], [], asyncio.Event()

    async def __call__(self, run):
        self.entered.append(run.id)
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.cancelled.append(run.id)
            raise
        return DONE


@pytest.mark.parametrize(
    ("error", "calls_made", "code", "fault"),
    [
        (SubmissionError("bad", "Bad.", "Mend it."), 1, "bad", "submission"),
        (FinalError("stuck", "Stuck.", "Mend it."), 1, "stuck", "platform"),
        (PlatformError("flaky", "Flaky.", "Mend it."), 3, "flaky", "platform"),
        (KeyError("surprise"), 3, "internal_error", "platform"),
    ],
)
async def test_an_errors_type_decides_how_often_the_work_is_tried(bus, error, calls_made, code, fault):
    work, calls = failing(error, times=99)
    async with worker(work):
        await accept(bus)
        outcome = await outcome_of(bus, "model_v1", "quantize")
        await drained(bus, "quantize")
    assert (outcome.outcome, outcome.reason.code, outcome.reason.fault) == ("failed", code, fault)
    assert outcome.reason.remedy
    assert len(calls) == calls_made


async def test_a_retry_can_succeed(bus):
    async with worker(failing(PlatformError("flaky", "Flaky.", ""), times=2)[0]):
        await accept(bus)
        assert (await outcome_of(bus, "model_v1", "quantize")).result == {"name": "done"}


async def test_a_run_waits_out_an_outage_visibly_without_its_slot_or_an_attempt(bus):
    calls, away = [], True

    async def work(run):
        calls.append(run.id)
        if away and run.id == "first_v1":
            raise OutageError("away", "S3 is away.", "")
        return DONE

    async with worker(work):
        await accept(bus, "first_v1")
        await eventually(lambda: len(calls) > 5)
        await accept(bus, "second_v1")
        await outcome_of(bus, "second_v1", "quantize")
        away = False
        assert (await outcome_of(bus, "first_v1", "quantize")).outcome == "completed"
    said = [each.message for each in await events(bus, Progress, submission_id="first_v1", stage="quantize")]
    assert said[-2:] == ["Paused: S3 is away.", "Working"]


async def test_a_wait_for_what_never_comes_ends_in_a_failure(bus):
    work, calls = failing(NotReadyError("absent", "Absent.", "", waiting="predictor", seconds=0.3), times=10**6)
    async with worker(work, max_attempts=1):
        await accept(bus)
        assert (await outcome_of(bus, "model_v1", "quantize")).reason.code == "absent"
    assert len(calls) > 1
    assert (await events(bus, Progress))[-2].waiting == "predictor"


async def test_reruns_share_the_stages_slots(bus):
    gate = Gate()
    async with worker(gate, StageName.SCORE):
        await accept(bus, "first_v1", "deployed")
        await eventually(lambda: gate.entered)
        await bus.append_once(Rerun(submission_id="first_v1", run=1, stage="score", take=7))

        async def is_queued():
            return (await bus.js.consumer_info("SUBMISSIONS", "ready-score")).num_pending

        await eventually(is_queued)
        assert gate.entered == ["first_v1"]
        gate.open.set()
        await eventually(lambda: bus.get(Repeated))


async def test_teardown_is_retried_until_it_completes(bus):
    async with worker(failing(FinalError("stuck", "Stuck.", ""), times=8)[0], StageName.TEARDOWN):
        await accept(bus, status="inactive")
        await bus.append_once(Released(submission_id="model_v1", run=1))
        assert (await outcome_of(bus, "model_v1", "teardown")).outcome == "completed"


async def test_heartbeats_keep_long_work_from_running_twice(bus):
    calls, ack_wait = [], 4  # A machine that stalls for three quarters of it misses the heartbeats.

    async def work(run):
        calls.append(run.id)
        await asyncio.sleep(1.5 * ack_wait)
        return DONE

    async with worker(work, slots=2, ack_wait=ack_wait), worker(work, slots=2, ack_wait=ack_wait):
        for number in range(6):
            await accept(bus, f"model_v{number}")
        await drained(bus, "quantize")
    assert sorted(calls) == [f"model_v{number}" for number in range(6)]


async def test_a_worker_takes_no_more_than_its_free_slots(bus):
    gate = Gate()
    async with worker(gate, slots=2):
        for number in range(5):
            await accept(bus, f"model_v{number}")
        await eventually(lambda: len(gate.entered) == 2)
        await drained(bus, *ANNOUNCERS)
        assert (await bus.js.consumer_info("SUBMISSIONS", "ready-quantize")).num_pending == 3


async def test_restarts_spend_no_attempt(bus, monkeypatch):
    monkeypatch.setattr("seatrial_common.records.attempts.MAX_CRASHES", 1)
    gate = Gate()
    await accept(bus)
    for restart in range(1, 5):
        async with worker(gate, max_attempts=1):
            await eventually(lambda restart=restart: len(gate.entered) == restart)
    gate.open.set()
    async with worker(gate, max_attempts=1):
        assert (await outcome_of(bus, "model_v1", "quantize")).outcome == "completed"


@pytest.mark.parametrize(("lasts", "deaths"), [(False, 3), (True, 2)])
async def test_work_that_keeps_killing_its_worker_fails_in_the_end(bus, lasts, deaths):
    """A death in the first moment of the first delivery is not counted."""
    await accept(bus)
    await announce_ready_stages(bus, "model_v1", 1)
    env = {**os.environ, "SEATRIAL_ACK_WAIT": "1"}

    async def start():
        return await asyncio.create_subprocess_exec(sys.executable, "-c", FATAL.format(lasts=lasts), env=env)

    for _ in range(deaths):
        assert await (await start()).wait() == 9
    last = await start()
    try:
        assert (await outcome_of(bus, "model_v1", "quantize")).reason.code == "crash_loop"
    finally:
        last.kill()
        await last.wait()


async def test_work_in_flight_is_cancelled_and_skipped_when_the_run_is_stopped(bus):
    gate = Gate()
    async with worker(gate):
        await accept(bus)
        await eventually(lambda: gate.entered)
        await set_status(bus, "model_v1", "inactive")
        outcome = await outcome_of(bus, "model_v1", "quantize")
    assert (outcome.outcome, outcome.reason.message) == ("skipped", "The submission is inactive.")
    assert gate.cancelled == ["model_v1"]


async def test_of_two_outcomes_the_first_counts_and_the_clean_up_is_told_so(bus):
    cleaned = []

    async def overtaken(run):
        await end_stage(bus, run.id, "quantize", "failed")
        return DONE

    async def cleanup(_run, outcome):
        cleaned.append(outcome.outcome)

    async with worker(overtaken, cleanup=cleanup):
        await accept(bus)
        await drained(bus, "quantize")
    assert [each.outcome for each in await events(bus, Outcome)] == cleaned == ["failed"]


async def test_the_deadline_counts_work_and_not_waiting(bus):
    async def work(run):
        if run.id == "slow_v1":
            await asyncio.Future()
        async with run.waiting("turn", "Waiting"):
            await asyncio.sleep(1.5)
        return DONE

    async with worker(work, hardware_profiles={"cpu": {"deadlines": {"quantize": 1}}}):
        await accept(bus, "slow_v1")
        await accept(bus, "queued_v1")
        assert (await outcome_of(bus, "slow_v1", "quantize")).reason.code == "deadline_exceeded"
        assert (await outcome_of(bus, "queued_v1", "quantize")).outcome == "completed"


async def test_an_unreadable_event_does_not_hold_up_the_next(bus):
    async with worker(failing(None, times=0)[0]):
        await bus.js.publish(StageReady.at(stage="quantize", submission_id="junk", run=1, take=0), b"\xff")
        await accept(bus)
        await drained(bus, "quantize")
    assert [each.submission_id for each in await events(bus, Outcome)] == ["model_v1"]


async def test_work_goes_on_through_a_restart_of_nats(bus, nats_server):
    gate = Gate()
    async with worker(gate, slots=2):
        await accept(bus, "before_v1")
        await eventually(lambda: gate.entered)
        await nats_server.stop()
        gate.open.set()
        await nats_server.start()
        await accept(bus, "after_v1")
        await outcome_of(bus, "before_v1", "quantize")
        await outcome_of(bus, "after_v1", "quantize")
    assert gate.entered == ["before_v1", "after_v1"]


async def test_checks_take_turns_where_they_share_cores(bus):
    inside, most = set(), []

    async def work(run):
        async with cores.check_lease(run):
            inside.add(run.id)
            await asyncio.sleep(0.1)
            most.append(len(inside))
            inside.remove(run.id)
        return DONE

    async with worker(work, slots=2, **NO_REDELIVERY), worker(work, slots=2, **NO_REDELIVERY):
        for number in range(4):
            await accept(bus, f"model_v{number}")
        await drained(bus, "quantize")
    assert most == [1, 1, 1, 1]


async def test_no_secret_reaches_an_outcome(bus, monkeypatch):
    monkeypatch.setenv("SEATRIAL_S3_SECRET_KEY", "a-very-secret-key")
    leak = RuntimeError(f"a-very-secret-key, hf_{'x' * 30} and nats://user:password@host")
    async with worker(failing(leak, times=99)[0]):
        await accept(bus)
        outcome = await outcome_of(bus, "model_v1", "quantize")
    assert outcome.reason.message == "RuntimeError: ***, *** and nats://***@host"
