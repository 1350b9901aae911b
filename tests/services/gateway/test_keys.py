import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

import seatrial
from seatrial_common.contract.api import PROMPT_TOKENS_HEADER
from seatrial_common.contract.base import now
from seatrial_common.contract.usage import Amounts
from seatrial_common.messaging.meter import Meter
from seatrial_common.records.keys import KeyRing
from seatrial_gateway import access
from seatrial_gateway.mesh import limits, spending
from seatrial_gateway.server import OPERATIONS
from tests.support.gateway import ANN, HELLO, KEYS, ROOT, gateway
from tests.support.predictors import reply
from tests.support.waiting import eventually

SMALL = {**HELLO, "generation_params": {"max_input_tokens": 16, "best_of": 1, "max_output_tokens": 9}}
"""It reserves 25 tokens. `ten_tokens` answers it with 10."""


async def ten_tokens(*_):
    return reply(tokens=9)


async def new_key(api, name="bot", role="app", **terms):
    made = await api("POST", "/keys", {"name": name, "role": role, **terms}, ROOT)
    assert made["name"] == name
    return {"Authorization": f"Bearer {made['key']}"}


async def status_of(api, path, headers, body=None):
    async with api.session.request("POST" if body else "GET", api.url + path, json=body, headers=headers) as answer:
        await answer.read()
        return answer.status


async def state_of(api, name="bot"):
    return next(each for each in await api("GET", "/keys", None, ROOT) if each["name"] == name)


async def test_a_key_is_stored_as_a_hash_and_is_revoked_on_every_replica(managed, model):
    hers, _ = await model("a/a", developer_uid="cy")
    async with gateway(**KEYS) as one, gateway(**KEYS) as two:
        key = await new_key(one, "cy", "developer")
        assert (await two("GET", "/me", None, key))["name"] == "cy"
        stored = (await managed.js.get_last_msg("CONTROL", KeyRing.SUBJECT)).data.decode()
        listed = await two("GET", "/keys", None, ROOT)
        assert key["Authorization"].removeprefix("Bearer stk_") not in stored + json.dumps(listed)
        assert [(each["name"], each["source"]) for each in listed if each["role"] == "developer"] == [
            ("ann", "environment"),
            ("bo", "environment"),
            ("cy", "stored"),
        ]
        for name in ("cy", "ann"):
            assert (await two("POST", "/keys", {"name": name, "role": "admin"}, ROOT, 409))["code"] == "name_taken"
        await one("POST", "/keys", {"name": "mine", "role": "admin"}, key, 403)
        await one("DELETE", "/keys/ann", None, ROOT, 409)

        async with two.session.get(f"{two.url}/models/{hers}/events", headers=key) as events:
            await one("DELETE", "/keys/cy", None, ROOT)
            await one("GET", "/me", None, key, 401)
            await events.read()  # The stream ends when its replica hears of the revocation.
        await two("GET", "/me", None, key, 401)
        await two("DELETE", "/keys/cy", None, ROOT, 404)
        await two("GET", f"/models/{hers}", None, await new_key(one, "cy", "developer"))


async def test_a_bad_request_for_a_key_names_its_field(bus):
    faults = [
        {"name": "a/b"},
        {"role": "owner"},
        {"models": ["prod"], "role": "developer"},
        {"models": ["Not an id"]},
        {"monthly_tokens": 0},
        {"monthly_token": 5},
        {"expires_at": "2020-01-01"},
    ]
    async with gateway(**KEYS) as api:
        for fault in faults:
            refusal = await api("POST", "/keys", {"name": "bot", "role": "app", **fault}, ROOT, 400)
            assert refusal["message"].startswith(next(iter(fault)))


async def test_a_key_expires(bus, monkeypatch):
    async with gateway(**KEYS) as api:
        key = await new_key(api, expires_at=(now() + timedelta(days=1)).isoformat())
        await api("GET", "/me", None, key)
        monkeypatch.setattr(access, "now", lambda: now() + timedelta(days=1))
        assert (await api("GET", "/me", None, key, 401))["code"] == "expired_key"


async def test_an_app_calls_what_it_lists_judges_its_own_replies_and_reads_its_own_usage(model):
    (one, _), (other, _) = await model("a/a", developer_uid="bot"), await model("b/b")
    async with gateway(**KEYS, rate_limit=1000) as api:
        await api("PUT", "/aliases/prod", {"submission_id": one}, ROOT)
        bot = await new_key(api, models=["prod"])
        its_reply = await api("POST", "/models/prod/predict", HELLO, bot)
        anothers = await api("POST", "/models/prod/predict", HELLO, ANN)
        assert [each["id"] for each in (await api("GET", "/v1/models", None, bot))["data"]] == ["prod"]
        for name in (one, other, "none_v1"):
            assert (await api("POST", f"/models/{name}/predict", HELLO, bot, 403))["code"] == "model_not_allowed"
            await api("POST", "/v1/chat/completions", {"model": name, "messages": []}, bot, 403)

        await new_key(api, "later", "developer")  # It leaves the feedback ids valid.
        await api("POST", "/feedback", {"feedback_id": its_reply["feedback_id"], "thumbs_up": True}, bot)
        await api("POST", "/feedback", {"feedback_id": anothers["feedback_id"], "thumbs_up": True}, bot, 403)
        await api("POST", "/feedback", {"kind": "thumbs", "submission_id": one, "thumbs_up": True}, bot, 403)

        rows = (await api("GET", "/usage?by=key,alias", None, bot))["rows"]
        assert [(row["caller"], row["alias"], row["requests"]) for row in rows] == [("bot", "prod", 1)]

        allowed = ("/v1/", "/models/{id}/predict", "/models/{id}/chat")
        for each in OPERATIONS:
            if not each.path.startswith(allowed) and each.path not in ("/feedback", "/usage", "/me"):
                path = each.path.format(id=one, name="prod", seq=1, revision=1, user="eve")
                assert (await api(each.method, path, {}, bot, 403))["code"] == "app_key", each.path


async def test_concurrent_requests_overshoot_a_budget_by_one_at_most_and_a_restart_remembers(model):
    named, bodies = await model("a/a", ten_tokens)
    async with gateway(**KEYS) as api:
        bot = await new_key(api, models=[named], monthly_tokens=95)
        statuses = await asyncio.gather(*(status_of(api, f"/models/{named}/predict", bot, SMALL) for _ in range(60)))
        assert sorted(statuses) == [200] * 10 + [429] * 50
        assert len(bodies) == 10
    async with gateway(**KEYS) as api:
        assert (await state_of(api))["tokens_this_month"] == 100
        assert (await api("POST", f"/models/{named}/predict", SMALL, bot, 429))["code"] == "budget_spent"
        assert int(api.headers["Retry-After"]) > 0
        refusal = {"model": named, "max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}]}
        assert (await api("POST", "/v1/messages", refusal, bot, 429))["type"] == "rate_limit_error"


async def test_replicas_share_a_budget_and_each_overshoots_only_by_what_it_cannot_know(model):
    released = asyncio.Event()

    async def answer(number, _):
        if number > 3:
            await released.wait()
        return reply(tokens=9)

    named, bodies = await model("a/a", answer)
    path = f"/models/{named}/predict"
    async with gateway(**KEYS) as one, gateway(**KEYS) as two:
        bot = await new_key(one, models=[named], monthly_tokens=35)
        for _ in range(3):
            await one("POST", path, SMALL, bot)
        await one("GET", "/usage", None, ROOT)  # It stores its usage now.

        async def has_heard():
            return (await state_of(two))["tokens_this_month"] == 30

        await eventually(has_heard)
        calls = asyncio.gather(*(status_of(api, path, bot, SMALL) for api in (one, two) for _ in range(10)))
        await eventually(lambda: len(bodies) == 5)
        released.set()
        assert sorted(await calls) == [200] * 2 + [429] * 18


@pytest.mark.parametrize("limit", [{"requests_per_minute": 3}, {"tokens_per_minute": 25}])
async def test_a_limit_for_a_minute_lifts_after_a_minute(model, monkeypatch, limit):
    named, _ = await model("a/a", ten_tokens)
    path, clock = f"/models/{named}/predict", [0]
    monkeypatch.setattr(limits, "monotonic", lambda: clock[0])
    async with gateway(**KEYS) as api:
        bot = await new_key(api, models=[named], **limit)
        assert sorted(await asyncio.gather(*(status_of(api, path, bot, SMALL) for _ in range(5)))).count(200) == 3
        clock[0] = 45
        assert (await api("POST", path, SMALL, bot, 429))["code"] == "rate_limited"
        assert api.headers["Retry-After"] == "15"
        clock[0] = 60
        await api("POST", path, SMALL, bot)


async def test_a_budget_in_money_counts_the_keys_share_and_starts_again_each_month(managed, model, monkeypatch):
    named, _ = await model("a/a", ten_tokens)
    path, clock = f"/models/{named}/predict", [datetime(2030, 1, 31, 23, tzinfo=UTC)]
    for module in (spending.__name__, Meter.__module__):
        monkeypatch.setattr(f"{module}.now", lambda: clock[0])
    async with gateway(**KEYS) as api:
        bot = await new_key(api, models=[named], monthly_cost=2)
        for key in (bot, bot, bot, ANN):
            await api("POST", path, SMALL, key)
        await api("GET", "/usage", None, ROOT)
        (deployers := Meter(managed)).count(Amounts(cost=4), named, None, None, server="server-1")
        await deployers.store()

        async def is_charged():
            return (await state_of(api))["cost_this_month"] == 3

        await eventually(is_charged)
        assert (await api("POST", path, SMALL, bot, 429))["code"] == "budget_spent"
        clock[0] += timedelta(hours=1)
        await api("POST", path, SMALL, bot)
        assert (await state_of(api))["tokens_this_month"] == 10


@pytest.mark.parametrize("streams", [True, False])
async def test_a_client_that_leaves_is_charged_for_its_prompt(model, streams):
    async def first_event():
        yield b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\n'
        await asyncio.Future()

    async def answer(*_):
        if not streams:
            await asyncio.Future()
        return web.Response(body=first_event(), content_type="text/event-stream", headers={PROMPT_TOKENS_HEADER: "70"})

    named, bodies = await model("a/a", answer)
    body = {"model": named, "messages": [{"role": "user", "content": "word " * 400}], "stream": streams}
    async with gateway(**KEYS) as api:
        bot = await new_key(api, models=[named])
        request = asyncio.ensure_future(api.session.post(f"{api.url}/v1/chat/completions", json=body, headers=bot))
        if streams:
            await (response := await request).content.readline()
            response.close()
        else:
            await eventually(lambda: bodies)
            request.cancel()

        async def charged():
            return (await state_of(api))["tokens_this_month"]

        assert await eventually(charged) == (71 if streams else pytest.approx(500, abs=30))


async def test_the_client_manages_keys_over_nats_and_a_stored_key_finds_the_gateway(model, nats_server):
    named, _ = await model("a/a")
    async with gateway(**KEYS), seatrial.connect(nats_server.url, key=KEYS["admin_keys"]["root"]) as admin:
        made = await admin.create_key("bot", "app", models=[named], expires_at=now() + timedelta(days=1))
        assert made.key not in repr(made)
        async with seatrial.connect(nats_server.url, key=made.key) as app:
            assert await app.chat(named, "Hello") == "a/a"
        assert [each.created_by for each in await admin.keys() if each.name == "bot"] == ["root"]
        assert (await admin.revoke_key("bot")).models == [named]
