import asyncio
import json

import pytest

from seatrial_common.contract.events import EndpointMoved, Released
from seatrial_common.errors import OutageError
from seatrial_common.messaging.consumer import Consumer
from seatrial_common.messaging.inbox import Inbox
from seatrial_common.messaging.subscriptions import Delivery, Subscription
from seatrial_common.settings import ServiceSettings
from tests.support.waiting import events


def moved(endpoint, submission_id="a_v1"):
    return EndpointMoved(submission_id=submission_id, run=1, endpoint=endpoint)


async def test_of_many_writers_to_a_write_once_subject_one_counts(bus):
    stored = await asyncio.gather(*(bus.append_once(moved(str(number))) for number in range(20)))
    (only,) = await events(bus, EndpointMoved)
    assert {each.event for each in stored} == {only}


async def test_an_update_decides_again_after_a_conflict(bus):
    def increment(last):
        return moved(str(int(last.endpoint) + 1 if last else 1))

    await asyncio.gather(*(bus.update(EndpointMoved, increment, submission_id="a_v1", run=1) for _ in range(10)))
    assert [each.endpoint for each in await events(bus, EndpointMoved)] == [str(n) for n in range(1, 11)]


async def test_events_carry_cloudevents_headers_and_no_message_id(bus):
    await bus.append_once(Released(submission_id="a_v1", run=1))
    headers = (await bus.last(Released, submission_id="a_v1", run=1)).headers
    assert headers["ce-specversion"] == "1.0"
    assert headers["ce-type"] == "submission.released"
    assert headers["ce-formatversion"] == "1"
    assert "Nats-Msg-Id" not in headers


async def test_a_reader_ignores_fields_that_it_does_not_know(bus):
    body = {"submission_id": "a_v1", "run": 1, "endpoint": "here", "from_the_future": [1]}
    await bus.js.publish("submission.endpoint.a_v1.1", json.dumps(body).encode())
    assert (await bus.get(EndpointMoved, submission_id="a_v1", run=1)).endpoint == "here"


async def test_latest_gives_the_last_event_of_every_subject(bus):
    assert await bus.latest(EndpointMoved) == []
    for endpoint in ("old", "new"):
        for number in range(1200):
            event = moved(endpoint, f"a_v{number}")
            await bus.js.publish(event.subject, event.model_dump_json().encode())
    assert [each.endpoint for each in await bus.latest(EndpointMoved)] == ["new"] * 1200


async def test_an_append_waits_out_a_restart_of_the_server(bus, nats_server):
    await nats_server.stop()
    append = asyncio.create_task(bus.append_once(moved("here")))
    await nats_server.start()
    await append
    assert len(await events(bus, EndpointMoved)) == 1


async def test_a_cancellation_that_comes_with_an_answer_is_not_lost(bus):
    answer = asyncio.Future()
    waiting = asyncio.create_task(bus.retry_during_outage(lambda: asyncio.wait_for(answer, 60)))
    await asyncio.sleep(0)
    answer.set_result("in time")
    waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled()


async def test_a_consumer_never_acts_on_an_event_outside_its_subject(bus):
    handled = []

    async def handle(delivery):
        handled.append(delivery.subject)

    consumer = Consumer(bus, Subscription("deploy", "submission.stage.quantize.*.*", handle), ServiceSettings())
    for stage in ("score", "quantize"):
        await consumer._answer(Delivery(f"submission.stage.{stage}.a_v1.1", b"", 1, {}))
    assert handled == ["submission.stage.quantize.a_v1.1"]


@pytest.mark.parametrize("trouble", ["restart", "lost consumer"])
async def test_latest_is_whole_whatever_happens_in_mid_read(bus, nats_server, monkeypatch, trouble):
    for number in range(30):
        await bus.append_once(moved("here", f"a_v{number}"))
    ask, asked = Inbox.ask, []

    async def troubled(inbox, most):
        asked.append(most)
        if len(asked) == 2 and trouble == "restart":
            await nats_server.stop()
            await nats_server.start()
        elif len(asked) == 2:
            (reader,) = await bus.js.consumers_info("SUBMISSIONS")
            await bus.js.delete_consumer("SUBMISSIONS", reader.name)
        await ask(inbox, most)

    monkeypatch.setattr(Inbox, "ask", troubled)
    monkeypatch.setattr("seatrial_common.messaging.inbox._BATCH", 10)
    assert len(await bus.latest(EndpointMoved)) == 30
    assert len(asked) > 3


async def test_a_caller_that_waits_learns_that_jetstream_is_away(bus, nats_server, monkeypatch):
    monkeypatch.setattr("seatrial_common.messaging.bus._ELECTION_SECONDS", 0.5)
    assert await bus.check() is None
    await nats_server.stop()
    with pytest.raises(OutageError, match="NATS does not answer"):
        await bus.for_requests().get(EndpointMoved)
    assert (await bus.check()).code == "bus_unreachable"
