import asyncio

from seatrial_common.contract.events import Reason, Wake
from seatrial_common.queries.health import publish_health
from seatrial_gateway.view import View
from tests.support.gateway import HELLO
from tests.support.predictors import reply
from tests.support.waiting import eventually


async def test_a_request_is_answered_though_its_model_stops_before_the_gateway_has_read_that_it_sleeps(
    api, managed, model, monkeypatch
):
    refresh, catch_up_to, may_read = View._refresh, View.catch_up_to, asyncio.Event()

    async def refresh_late(view, submission_id):
        await may_read.wait()
        await refresh(view, submission_id)

    async def catch_up(view, seq):
        may_read.set()
        await catch_up_to(view, seq)

    async def sleep_under_the_second(number, _body):
        if number == 2:
            monkeypatch.setattr(View, "_refresh", refresh_late)
            monkeypatch.setattr(View, "catch_up_to", catch_up)
            await publish_health(managed, given, 1, "asleep", Reason(code="idle", message="It had no request."))
            raise asyncio.CancelledError  # This closes the connection.
        return reply(f"Reply {number}")

    async def has_ended_or_woken():
        return asking.done() or await managed.get(Wake, submission_id=given)

    monkeypatch.setattr("seatrial_gateway.mesh.waker._READ_SECONDS", 120)
    given, _ = await model("a/a", sleep_under_the_second)
    await api("POST", f"/models/{given}/predict", HELLO)
    asking = asyncio.create_task(api("POST", f"/models/{given}/predict", HELLO))
    await eventually(has_ended_or_woken)
    await publish_health(managed, given, 1, "healthy")
    assert (await asking)["predictions"] == ["Reply 3"]
