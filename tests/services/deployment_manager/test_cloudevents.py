"""Structured CloudEvents, as the `cloudevents` package sends them."""

import json

import pytest
from cloudevents.v1.conversion import to_structured
from cloudevents.v1.http import CloudEvent

from seatrial_common.contract.events import Receipt
from seatrial_common.contract.feedback import Rating
from tests.support.gateway import deploy, gateway
from tests.support.waiting import eventually, status_is

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
MODEL = {"model_repo": "org/model"}


def structured(data, **attributes):
    return to_structured(CloudEvent({"type": "any", "source": "/ci", **attributes}, data))


async def send(bus, data, subject="submission.created", **attributes):
    headers, body = structured(data, **attributes)
    ack = await bus.js.publish(subject, body, headers=headers)
    return await eventually(lambda: bus.get(Receipt, seq=ack.seq))


@pytest.mark.parametrize(
    "data", [MODEL, json.dumps(MODEL), json.dumps(MODEL).encode()], ids=["object", "text", "bytes"]
)
async def test_source_and_id_name_one_submission(managed, data):
    first = await send(managed, data, id="1", traceparent=f"00-{TRACE}-00f067aa0ba902b7-01")
    assert (await status_is(managed, first.submission_id, "pending")).trace_id == TRACE
    again = await send(managed, data, id="1")
    assert (again.verdict, again.submission_id, again.reason) == ("duplicate", first.submission_id, None)
    assert (await send(managed, data, id="1", source="/other")).verdict == "accepted"
    assert (await send(managed, {**MODEL, "request_id": "own"}, id="1")).verdict == "accepted"


async def test_the_other_ways_in_take_them_too(managed):
    given = await deploy(managed, "org/model")
    assert (await send(managed, {"submission_id": given}, "submission.requested.pin")).verdict == "accepted"
    headers, body = structured({"kind": "thumbs", "submission_id": given, "thumbs_up": True})
    await managed.js.publish("submission.feedback", body, headers=headers)
    assert (await eventually(lambda: managed.get(Rating, submission_id=given))).thumbs_up == 1
    async with gateway() as api:
        headers, body = structured(MODEL)
        async with api.session.post(f"{api.url}/models/submit", data=body, headers=headers) as answer:
            assert await answer.json() == {"submission_id": "org-model_v2"}


@pytest.mark.parametrize(
    ("data", "cause"), [(None, "data: a CloudEvent needs it"), ("hi", "data: the body is not JSON")]
)
async def test_one_without_a_submission_is_rejected_by_name(managed, data, cause):
    assert cause in (await send(managed, data)).reason.message
