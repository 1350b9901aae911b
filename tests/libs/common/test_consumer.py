"""The delivery guarantees that FastStream and nats-py do not give by default."""

import asyncio

import pytest
from faststream.nats.subscriber.usecases import PullStreamSubscriber

from seatrial_common.messaging import broker
from seatrial_common.messaging.slots import Slots
from seatrial_common.messaging.subscriptions import Subscription
from seatrial_common.settings import ServiceSettings
from tests.support.hostile import HEADERS, publish_raw
from tests.support.services import NO_REDELIVERY, QUICK, running
from tests.support.waiting import drained, eventually

SUBJECT = "submission.created"


def handling(handle, **settings):
    return running([Subscription("under-test", SUBJECT, handle)], ServiceSettings(**{**QUICK, **settings}))


async def test_no_subject_or_header_block_stops_an_ordered_consumer(bus, nats_server):
    """Each of the patches in `nats_patches.py` is needed for one of these."""
    seen = []

    async def handle(delivery):
        seen.append(int(delivery.data))

    messages = [(b"\xff", b""), (b"a\x0cb", b""), *((b"pin", block) for block in HEADERS), (b"pin", b"")]
    for number, (action, block) in enumerate(messages):
        await publish_raw(nats_server.url, b"submission.requested." + action, b"%d" % number, block)
    subscription = Subscription("under-test", "submission.requested.>", handle, in_order=True)
    async with running([subscription], ServiceSettings(**QUICK)):
        await drained(bus, "under-test")
    assert seen == list(range(len(messages)))


async def test_a_worker_that_was_idle_takes_one_message_for_each_free_slot(bus, monkeypatch):
    monkeypatch.setattr(broker, "_PULL_SECONDS", 0.3)
    get_one, pulls, seen = PullStreamSubscriber.get_one, [], []

    async def counted(subscriber, **options):
        pulls.append(options)
        return await get_one(subscriber, **options)

    async def handle(delivery):
        seen.append(delivery.seq)
        await asyncio.Future()

    monkeypatch.setattr(PullStreamSubscriber, "get_one", counted)
    async with handling(handle, ack_wait=3600):
        await eventually(lambda: len(pulls) > 3)
        for _ in range(3):
            await bus.js.publish(SUBJECT, b"")
        await eventually(lambda: seen)
        durable = await bus.js.consumer_info("SUBMISSIONS", "under-test")
    assert (durable.num_ack_pending, durable.num_pending) == (1, 2)


async def test_subscriptions_that_share_slots_stay_within_them(bus):
    working, most, handled = set(), [], []

    async def handle(delivery):
        working.add(delivery.seq)
        await bus.client.flush()
        most.append(len(working))
        working.remove(delivery.seq)
        handled.append(delivery.seq)

    subjects, slots = {"one": SUBJECT, "other": "submission.requested.pin"}, Slots(2)
    sent = [(await bus.js.publish(subject, b"")).seq for subject in [*subjects.values()] * 10]
    subscriptions = [Subscription(name, subject, handle, shared_slots=slots) for name, subject in subjects.items()]
    async with running(subscriptions, ServiceSettings(**NO_REDELIVERY)):
        for name in subjects:
            await drained(bus, name)
    assert sorted(handled) == sent
    assert max(most) <= 2


async def test_a_durable_whose_configuration_changes_keeps_its_position(bus):
    seen = []

    async def handle(delivery):
        seen.append(delivery.data)

    async def consume(subject, **options):
        async with running([Subscription("under-test", subject, handle, **options)], ServiceSettings(**QUICK)):
            await drained(bus, "under-test")

    first = await bus.js.publish("submission.requested.pin", b"first")
    await bus.js.publish("submission.requested.pin", b"second")
    await consume("submission.requested.pin", after_seq=first.seq)
    await bus.js.publish("submission.requested.unpin", b"third")
    await consume("submission.requested.*", in_order=True)
    passed_over = await bus.js.publish("submission.requested.pin", b"fourth")
    await bus.js.publish("submission.requested.pin", b"fifth")
    await consume("submission.requested.*", after_seq=passed_over.seq)
    assert seen == [b"second", b"third", b"fifth"]


@pytest.mark.parametrize(
    "headers",
    [{"Status": "408"}, {"reply_to": "submission.feedback"}, {"content-type": "application/json"}, {"Status": "100"}],
    ids=str,
)
async def test_no_header_of_a_publishers_changes_what_happens(bus, headers):
    seen = []

    async def handle(delivery):
        seen.append(delivery.data)

    async with handling(handle):
        await bus.js.publish(SUBJECT, b"\xff{", headers=headers)
        await drained(bus, "under-test")
    assert (seen, await bus.end_of("FEEDBACK")) == ([b"\xff{"], 0)


async def test_a_shutdown_lets_a_handler_clean_up_and_hands_its_message_back_at_once(bus):
    steps = []

    async def handle(_delivery):
        steps.append("begun")
        try:
            await asyncio.Future()
        finally:
            await bus.client.flush()
            steps.append("cleaned up")

    await bus.js.publish(SUBJECT, b"")
    for count in (1, 3):
        async with handling(handle, ack_wait=3600):
            await eventually(lambda count=count: len(steps) == count)
    assert steps == ["begun", "cleaned up"] * 2
