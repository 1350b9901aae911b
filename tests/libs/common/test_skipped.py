"""A message that NATS 2.10 forgets in an election looks like one that was acknowledged without its work being done."""

import pytest

from seatrial_common.contract.control import DeadLetter
from seatrial_common.contract.results import TeardownResult
from seatrial_common.messaging import consumer
from seatrial_common.messaging.skipped import checked_by_repeating
from seatrial_common.messaging.subscriptions import RetryAfter, Subscription
from seatrial_common.records.control import Checked, Replay
from seatrial_common.records.readiness import StageReady
from seatrial_common.settings import ServiceSettings
from seatrial_common.stages.announcements import announce_ready_stages
from tests.support.services import QUICK, accept, built_in, running
from tests.support.waiting import drained, eventually, outcome_of


@pytest.fixture(autouse=True)
def as_in_a_cluster_of_2_10(monkeypatch):
    monkeypatch.setattr(consumer, "may_skip_messages", lambda *_: True)
    monkeypatch.setattr(consumer, "_POLL_SECONDS", 0.05)


async def skip_next(bus, durable):
    subscription = await bus.js.pull_subscribe_bind(durable, "SUBMISSIONS")
    (message,) = await subscription.fetch(timeout=60)
    await message.ack_sync(timeout=60)
    await subscription.unsubscribe()
    return message.metadata.sequence.stream


async def checked(bus, durable, seq=0):
    async def has_reached():
        return (found := await bus.get(Checked, consumer=durable)) and found.seq >= seq

    await eventually(has_reached)


async def test_a_skipped_stage_is_run_and_a_finished_one_is_not(bus):
    worked = []

    async def work(run):
        worked.append(run.id)
        return TeardownResult(name="done")

    async with running([stage := built_in("quantize", work)], ServiceSettings(**QUICK)):
        await checked(bus, "ready-quantize")
        await accept(bus, "finished_v1")
        await outcome_of(bus, "finished_v1", "quantize")
        await drained(bus, "ready-quantize")
    await accept(bus, "skipped_v1")
    await announce_ready_stages(bus, "skipped_v1", 1)
    seq = await skip_next(bus, "ready-quantize")
    assert (await bus.at(StageReady, seq)).submission_id == "skipped_v1"
    async with running([stage], ServiceSettings(**QUICK)):
        await outcome_of(bus, "skipped_v1", "quantize")
    assert worked == ["finished_v1", "skipped_v1"]
    assert [each.seq for each in await bus.latest(Replay)] == [seq]


async def test_a_skipped_timer_is_replayed_and_a_dead_letter_is_left(bus):
    seen = []

    async def handle(delivery):
        seen.append(delivery.data)
        return RetryAfter(0) if seen.count(delivery.data) < 3 else None

    subscription = checked_by_repeating(Subscription("under-test", "submission.created", handle))
    async with running([subscription], ServiceSettings(**QUICK)):
        await checked(bus, "under-test")
    set_aside, timer = [(await bus.js.publish("submission.created", body)).seq for body in (b"set aside", b"timer")]
    assert {await skip_next(bus, "under-test") for _ in range(2)} == {set_aside, timer}
    await bus.put(DeadLetter(consumer="under-test", seq=set_aside, message_subject="submission.created", error="No."))
    async with running([subscription], ServiceSettings(**QUICK)):
        await checked(bus, "under-test", timer)
        await eventually(lambda: len(seen) >= 3)
    assert set(seen) == {b"timer"}
