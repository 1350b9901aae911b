import asyncio
import json
from contextlib import aclosing

import pytest
from nats.js import JetStreamContext

from seatrial_common.contract.events import EndpointMoved, Released
from seatrial_common.errors import OutageError
from seatrial_common.messaging.tail import tail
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


async def read_by_latest(bus):
    return [each.submission_id for each in await bus.latest(EndpointMoved)]


async def read_by_tail(bus):
    ids = []
    async with aclosing(tail(bus, EndpointMoved.STREAM, EndpointMoved.at(), 0)) as batches:
        async for batch in batches:
            ids += [json.loads(entry.data)["submission_id"] for entry in batch.entries]
            if batch.caught_up:
                break
    return ids


@pytest.mark.parametrize("read", [read_by_latest, read_by_tail])
@pytest.mark.parametrize("trouble", ["restart", "lost consumer", "lost batch", "lost last batch"])
async def test_a_read_is_whole_whatever_happens_in_the_middle(bus, nats_server, monkeypatch, trouble, read):
    ids = [f"a_v{number}" for number in range(30)]
    for each in ids:
        await bus.append_once(moved("here", each))
    fetch, fetches = JetStreamContext.PullSubscription.fetch, []

    async def troubled(subscription, *arguments):
        fetches.append(arguments)
        match trouble, len(fetches):
            case "restart", 2:
                await nats_server.stop()
                await nats_server.start()
            case "lost consumer", 2:
                reader = await subscription.consumer_info()
                await bus.js.delete_consumer("SUBMISSIONS", reader.name)
            case ("lost batch", 2) | ("lost last batch", 3):
                await fetch(subscription, *arguments)
        return await fetch(subscription, *arguments)

    monkeypatch.setattr(JetStreamContext.PullSubscription, "fetch", troubled)
    monkeypatch.setattr("seatrial_common.messaging.reader._BATCH_SIZE", 10)
    monkeypatch.setattr("seatrial_common.messaging.reader._FETCH_SECONDS", 0.2)
    assert await read(bus) == ids
    assert len(fetches) > 3


async def test_a_caller_that_waits_learns_that_jetstream_is_away(bus, nats_server, monkeypatch):
    monkeypatch.setattr("seatrial_common.messaging.bus._ELECTION_SECONDS", 0.5)
    assert await bus.check() is None
    await nats_server.stop()
    with pytest.raises(OutageError, match="NATS does not answer"):
        await bus.for_requests().get(EndpointMoved)
    assert (await bus.check()).code == "bus_unreachable"
