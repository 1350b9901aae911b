"""Feedback on a request's record, read by alias and in pages, and the erasure of a user, as a client sees them."""

import asyncio
import hashlib
import json
import re
from urllib.parse import quote

import pytest
from pydantic_core import to_json

import seatrial
from seatrial_common.contract.erasure import name_digest
from seatrial_common.contract.feedback import Rating
from seatrial_deployment_manager.ratings import ledger
from seatrial_log import transit
from seatrial_recorder import app, recorder
from seatrial_recorder.feedback import mover
from seatrial_recorder.settings import RecorderSettings
from tests.support.gateway import ANN, BO, HELLO, KEYS, ROOT, bearer, gateway
from tests.support.leaks import places_with
from tests.support.predictors import reply
from tests.support.services import QUICK, running
from tests.support.stack import seatrial as command
from tests.support.waiting import eventually

ADMIN = KEYS["admin_keys"]["root"]
HER = "MARKER/{ann} %2F?"
HERS = {"chat_history": [{"sender": "user", "message": "MARKER"}]}


@pytest.fixture
async def api(managed, store, monkeypatch):
    for module, name in ((transit, "_FLUSH_SECONDS"), (recorder, "_DRAIN_SECONDS"), (mover, "_POLL_SECONDS")):
        monkeypatch.setattr(module, name, 0.1)
    async with running(app.lifespan, RecorderSettings(**QUICK)), gateway(**KEYS) as client:
        yield client


async def app_key(api, name):
    return bearer((await api("POST", "/keys", {"name": name, "role": "app", "models": ["prod"]}, ROOT))["key"])


async def listed(api, name, is_ready, headers=ROOT):
    async def probe():
        found = list((await api("GET", f"/feedback/{name}", None, headers))["feedback"].values())
        return is_ready(found) and found

    return await eventually(probe)


async def test_either_id_rates_the_same_reply_which_is_then_read_by_alias(api, model, managed):
    given, _ = await model("a/a", developer_uid="ann")
    await api("PUT", "/aliases/prod", {"submission_id": given, "readers": ["bo"]}, ROOT)
    bot, other_bot = await app_key(api, "bot"), await app_key(api, "other")
    feedback_id = (await api("POST", "/models/prod/chat", HELLO, bot | {"X-Seatrial-User": "eve"}))["feedback_id"]
    on_it = {"request_id": api.headers["X-Request-Id"]}

    await api("POST", "/feedback", on_it | {"thumbs_up": True}, bot)
    await api("POST", "/feedback", {"feedback_id": feedback_id, "thumbs_up": True, "text": "Fine."}, bot)
    await api("POST", "/feedback", on_it | {"correction": "Better."}, BO)
    for body, headers, status, why in (
        (on_it | {"thumbs_up": True}, other_bot, 403, "only on its own"),
        (on_it | {"thumbs_up": True}, ANN, 403, "not been granted"),
        (on_it, bot, 400, "thumbs_up: required"),
        (on_it | {"correction": " "}, bot, 400, "should not be empty"),
        (on_it | {"correction": {"role": "user", "content": "a"}}, bot, 400, "role is assistant"),
        (on_it | {"correction": "é" * 40_000}, bot, 400, "the limit is 65536"),
        ({"request_id": "chatcmpl-1", "thumbs_up": True}, bot, 400, "X-Request-Id"),
        ({"request_id": "req_" + "0" * 28, "thumbs_up": True}, bot, 404, "no record"),
        (
            {"feedback_id": feedback_id + "0", "submission_id": given, "correction": "Forged."},
            ANN,
            400,
            "no reply came",
        ),
    ):
        assert why in (await api("POST", "/feedback", body, headers, status))["message"]

    (found,) = await listed(api, "prod", lambda found: any(it["correction"] for it in found), BO)
    assert found.items() >= (on_it | {"submission_id": given, "user_id": "eve", "correction": "Better."}).items()
    (for_developer,) = await listed(
        api, given, lambda found: [it["alias"] for it in found if it["correction"]] == ["prod"], ANN
    )
    assert re.fullmatch("anon-[0-9a-f]{32}", hidden := for_developer["user_id"])
    assert for_developer == found | {"user_id": hidden, "conversation_id": for_developer["conversation_id"]}
    assert name_digest("eve")[-16:] not in json.dumps(await api("GET", f"/feedback/{given}", None, ANN))  # No guessing.
    for name in ("prod", given):
        assert (await api("GET", f"/feedback/{name}", None, ROOT)).items() >= {"thumbs_up": 0, "thumbs_down": 1}.items()
    await api("GET", "/feedback/prod", None, ANN, 403)
    await api("GET", "/feedback/prud", None, ROOT, 404)


async def test_pages_go_past_the_thumbs_that_a_rating_names(api, model, managed, monkeypatch):
    monkeypatch.setattr(ledger, "_RECENT_THUMBS", 3)
    given, _ = await model("a/a")
    await api("PUT", "/aliases/prod", {"submission_id": given}, ROOT)
    for number in (*range(7), 1):
        thumb = {"submission_id": "prod", "feedback_id": f"f{number}", "thumbs_up": True, "text": str(number)}
        await api("POST", "/feedback", thumb, ROOT)
    for name in ("prod", given):
        await listed(api, name, lambda found: "".join(it["text"] for it in found) == "0234561")
        for limit, expected in ((2, ["61", "45", "23", "0"]), (3, ["561", "234", "0"]), (7, ["0234561"])):
            pages, path = [], f"/feedback/{name}?limit={limit}"
            while path:
                pages.append("".join(it["text"] for it in (await api("GET", path, None, ROOT))["feedback"].values()))
                path = api.headers.get("Link", "").partition("<")[2].partition(">")[0]
            assert pages == expected
    async with seatrial.connect(api.url, key=ADMIN) as client:
        assert [each.text for each in await client.feedback("prod", 3)] == ["1", "6", "5"]


async def test_an_erasure_leaves_neither_her_text_nor_her_name_and_the_counts_stay(api, model, managed, store):
    may_answer = asyncio.Event()

    async def answer(_number, body):
        if body.get("memory") == "slow":
            await may_answer.wait()
        return reply(body["chat_history"][0]["message"])

    (given, asked), _ = await model("a/a", answer), await model("b/b", answer)
    await api("PUT", "/aliases/prod", {"submission_id": given, "record": {"content": True}}, ROOT)
    her = ROOT | {"X-Seatrial-User": HER}
    slow = asyncio.create_task(api("POST", "/models/prod/chat", HERS | {"memory": "slow"}, her))
    await eventually(lambda: asked)
    await api("POST", "/models/prod/chat", HELLO, ROOT | {"X-Seatrial-User": "bo"})
    battle_id = (await api("POST", "/arena", HERS, her))["battle_id"]
    await api("POST", "/arena/vote", {"battle_id": battle_id, "winner": "a"}, her)
    feedback_id = (await api("POST", "/models/prod/chat", HERS, her))["feedback_id"]
    await api("POST", "/feedback", {"feedback_id": feedback_id, "text": "MARKER", "correction": "MARKER"}, ROOT)
    await listed(api, "prod", len)
    assert await places_with("MARKER", managed, store) >= {"log/requests", "log/feedback"}

    path = f"/users/{quote(HER, safe='')}"
    await api("DELETE", path, None, ANN, 403)
    await api("GET", f"{path}/erasure", None, ROOT, 404)
    assert (await api("DELETE", path, None, ROOT, 202))["done"] is False
    done = await asyncio.to_thread(command, "erase", "--user", HER, "--json", "--url", api.url, "--key", ADMIN)
    assert json.loads(done.stdout) == await api("GET", f"{path}/erasure", None, ROOT)
    assert json.loads(done.stdout)["done"]
    unkeyed_ballot = hashlib.sha256(to_json(["root", ascii(HER)])).hexdigest()
    for trace in ("MARKER", name_digest(HER)[-16:], unkeyed_ballot):
        assert await places_with(trace, managed, store) == set()

    passing = await managed.client.subscribe("seatrial.transit.>")
    await managed.client.flush()
    may_answer.set()
    await slow
    assert b"MARKER" not in (await passing.next_msg(60)).data
    assert await places_with("Hello", managed, store) == {"log/requests"}

    async def is_rated():
        rating = await managed.get(Rating, submission_id=given)
        return rating and (rating.battles, rating.thumbs_down) == (1, 1)

    await eventually(is_rated)
    (thumb,) = await listed(api, given, len)
    assert (thumb["text"], thumb["correction"], thumb["user_id"]) == ("", None, json.loads(done.stdout)["pseudonym"])
