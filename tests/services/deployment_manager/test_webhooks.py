from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from pydantic import ValidationError
from standardwebhooks import Webhook

from seatrial_common.contract.events import HealthChanged
from seatrial_common.process.ports import free_port
from seatrial_common.process.probes import serve_http
from seatrial_deployment_manager.settings import Receiver
from tests.support.gateway import deploy
from tests.support.waiting import eventually

SECRET = "whsec_" + "c2VhdHJpYWw" * 4


@asynccontextmanager
async def receiver(port, refusals=0):
    """Gives what it has taken, by `webhook-id`, as the library verifies it."""
    taken, refused = {}, []

    async def take(request):
        body = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        if len(refused) < refusals:
            refused.append(request.headers["webhook-id"])
            return web.Response(status=503)
        taken[request.headers["webhook-id"]] = body
        return web.Response(status=204)

    app = web.Application()
    app.router.add_post("/hook", take)
    async with serve_http(app, "127.0.0.1", port):
        yield taken
    assert set(refused) <= set(taken)


async def test_each_receiver_gets_every_event_signed_and_a_dead_one_holds_up_nothing(bus, manager):
    ports = {"live": free_port(), "dead": free_port()}
    hooks = {name: {"url": f"http://127.0.0.1:{port}/hook", "secret": SECRET} for name, port in ports.items()}
    hooks["dead"]["events"] = ["status"]
    async with manager():
        await deploy(bus, "before/before")
    async with manager(webhooks=hooks), receiver(ports["live"], refusals=2) as taken:
        named = await deploy(bus, "a/a", model_name="名前")
        await bus.send("submission.requested.promote", {"alias": "prod", "submission_id": named})
        await bus.append_once(HealthChanged(submission_id=named, run=1, health="healthy"))
        await eventually(lambda: len(taken) == 4)
    assert sorted(body["type"].split(".")[1] for body in taken.values()) == ["alias", "health", "status", "status"]
    assert {body["data"]["submission_id"] for body in taken.values()} == {named}
    async with manager(webhooks=hooks), receiver(ports["dead"]) as late:
        await eventually(lambda: len(late) == 2)
    assert late == {key: body for key, body in taken.items() if body["type"] == "submission.status"}


@pytest.mark.parametrize(
    ("change", "words"), [({"url": "ftp://host"}, "http"), ({"secret": "hunter2"}, "base64"), ({"event": []}, "event")]
)
def test_a_receiver_that_could_not_work_is_refused(change, words):
    with pytest.raises(ValidationError, match=words):
        Receiver(**{"url": "http://127.0.0.1/", "secret": SECRET} | change)
