"""What FastStream, or nats-py under it, would do otherwise."""

import asyncio

import pytest
from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, PullSub

from seatrial_common.messaging.subscriptions import Subscription
from seatrial_common.settings import ServiceSettings
from tests.support.services import QUICK, running
from tests.support.waiting import drained, eventually

SUBJECT = "submission.created"


def handling(handle, **settings):
    return running([Subscription("under-test", SUBJECT, handle)], ServiceSettings(**{**QUICK, **settings}))


async def test_faststreams_own_pull_drops_a_message_with_a_status_header(bus, nats_server):
    """Why `messaging/broker.py` has a pull of its own. Once this fails, see whether it still must."""
    seen = []
    broker = NatsBroker(nats_server.url, logger=None)
    options = {"stream": JStream("SUBMISSIONS", declare=False), "pull_sub": PullSub(1), "ack_policy": AckPolicy.ACK}

    @broker.subscriber(SUBJECT, durable="plain", **options)
    async def handle(body: bytes):
        seen.append(body)

    await bus.js.publish(SUBJECT, b"first", headers={"Status": "408"})
    await bus.js.publish(SUBJECT, b"second")
    async with broker:
        await broker.start()
        await eventually(lambda: seen)
    assert seen == [b"second"]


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
