"""The request log, from a request to a real gateway to the record that an admin or a developer reads."""

import asyncio
import json
from datetime import datetime, timedelta

import pytest
from aiohttp import web

from seatrial import connect
from seatrial_common.contract.aliases import Alias
from seatrial_common.contract.base import now
from seatrial_common.contract.feedback_log import FeedbackRow
from seatrial_common.contract.recording import Recording
from seatrial_common.messaging.streams import TRANSIT_STREAM
from seatrial_gateway import request_records
from seatrial_gateway.mesh.recordings import RecordingRules
from seatrial_gateway.mesh.targets import Plan, Target
from seatrial_gateway.mesh.transcript import Transcript
from seatrial_log import transit
from seatrial_recorder.recorder import Recorder
from tests.support.gateway import ANN, BO, HELLO, KEYS, ROOT, gateway
from tests.support.predictors import chat_reply, reply
from tests.support.request_log import put_rows, request_row
from tests.support.stack import seatrial
from tests.support.waiting import eventually

MESSAGES = [{"role": "user", "content": "When is high tide?"}]
CHAT = {"model": "prod", "messages": MESSAGES}
CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "Hull"}'}}
SAID = {"role": "assistant", "content": "Let me look.", "tool_calls": [CALL]}
DELTAS = [
    {"role": "assistant", "content": "Let me "},
    {"content": "look."},
    {"tool_calls": [{**CALL, "index": 0, "function": {"name": "tide", "arguments": '{"port"'}}]},
    {"tool_calls": [{"index": 0, "function": {"arguments": ': "Hull"}'}}]},
]
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
CHUNKS = [*({"choices": [{"index": 0, "delta": delta}]} for delta in DELTAS), {"choices": [], "usage": USAGE}]
EVENTS = [b"data: %s\n\n" % json.dumps(chunk).encode() for chunk in CHUNKS]


async def answer(_, body):
    if "chat_history" in body:
        return reply("Noon.")
    if body.get("stream"):
        events = EVENTS[:1] if body.get("max_tokens") == 1 else [*EVENTS, b"data: [DONE]\n\n"]
        return web.Response(body=b"".join(events), content_type="text/event-stream")
    return chat_reply("Let me look.", prompt_tokens=7, tokens=3, tool_calls=[CALL])


@pytest.fixture
async def api(store, managed, monkeypatch):
    monkeypatch.setattr(transit, "_FLUSH_SECONDS", 0.05)
    async with gateway(**KEYS) as client:
        client.session.headers.update(ROOT)
        yield client


async def send(api, path, body, headers=None):
    """Return the id that comes with the reply, whatever that is."""
    async with api.session.post(api.url + path, json=body, headers=headers) as response:
        await response.read()
        return response.headers["X-Request-Id"]


async def logged(api, bus, store, count):
    """Return the records by id, once there are that many."""

    async def probe():
        await Recorder(bus, store).drain()
        found = (await api("GET", "/requests"))["requests"]
        return len(found) >= count and {each["id"]: each for each in found}

    records = await eventually(probe)
    assert len(records) == count
    return records


def pick(record, *fields):
    return tuple(record[field] for field in fields)


async def test_every_request_gets_a_record_and_none_has_content_by_default(api, bus, store, model, monkeypatch):
    monkeypatch.setattr(request_records, "_KEYLESS_PER_SECOND", 1)
    monkeypatch.setattr(request_records, "monotonic", lambda: 1)
    (given, bodies), (shadow, _) = await model("a/a", answer), await model("b/b", answer)
    await api("PUT", "/aliases/prod", {"submission_id": given})
    await api("PUT", "/aliases/prod", {"submission_id": shadow, "shadow": True})
    path, stream = "/v1/chat/completions", {**CHAT, "stream": True}
    cases = [
        (path, {**CHAT, "user": "cy", "store": True, "metadata": {"ticket": "7"}}, ANN),
        (path, {**stream, "user": "cy"}, {"X-Seatrial-User": "di"}),
        (path, {**stream, "max_tokens": 1}, None),
        ("/v1/messages", {**CHAT, "metadata": {"user_id": "ed"}, "max_tokens": "no"}, None),
        (path, {**CHAT, "model": "nothing_v1"}, None),
        (f"/models/{given}/chat", HELLO, None),
        (path, CHAT, {"Authorization": "Bearer wrong", "X-Seatrial-User": "cy"}),
    ]
    ids = [await send(api, *case) for case in cases]
    await send(api, *cases[-1])  # This one is over the limit for requests without a key.
    await eventually(lambda: waiting(bus))
    assert b"tide" not in (await bus.js.get_last_msg(TRANSIT_STREAM, "seatrial.transit.requests")).data
    records = await logged(api, bus, store, len(ids))
    fields = ("key", "user", "alias", "model", "status", "error_code", "prompt_tokens", "completion_tokens", "stream")
    assert [pick(records[each], *fields) for each in ids] == [
        ("ann", "cy", "prod", given, 200, None, 7, 3, False),
        ("root", "di", "prod", given, 200, None, 7, 3, True),
        ("root", None, "prod", given, 502, "bad_reply", 0, 1, True),
        ("root", "ed", "prod", None, 400, "invalid_request", 0, 0, False),
        ("root", None, None, "nothing_v1", 404, "unknown_submission", 0, 0, False),
        ("root", None, None, given, 200, None, 1, 1, False),
        (None, None, None, None, 401, "unknown_key", 0, 0, False),
    ]
    assert {pick(each, "request", "reply", "expires_at") for each in records.values()} == {(None, None, None)}
    assert await api("GET", f"/requests/{ids[0]}") == records[ids[0]]
    assert (records[ids[0]]["metadata"], records[ids[0]]["latency"] > 0) == ({"ticket": "7"}, True)
    assert not {"store", "metadata"} & bodies[0].keys()
    assert (await api("POST", path, {**CHAT, "store": "yes"}, status=400))["message"].startswith("store")


async def waiting(bus):
    return (await bus.js.stream_info(TRANSIT_STREAM)).state.messages


async def test_recorded_content_has_one_form_whichever_api_it_came_by(api, bus, store, model):
    (given, _), (candidate, _) = await model("a/a", answer), await model("b/b", answer)
    await api("PUT", "/aliases/prod", {"submission_id": given})
    before = await api("PUT", "/aliases/prod", {"submission_id": candidate, "canary": [50]})
    record = {"content": True, "sample": 1.0, "keep_days": 7}
    after = await api("PUT", "/aliases/prod", {"record": record})
    assert pick(after, "record", "canary", "submission_id") == (record, before["canary"], given)
    assert after["reason"]["message"] == "It records all prompts and replies, for 7 days."

    bodies = {
        "/v1/chat/completions": {**CHAT, "max_tokens": 9, "user": "cy"},
        "/v1/messages": {**CHAT, "max_tokens": 9},
        "/v1/responses": {"model": "prod", "input": MESSAGES, "max_output_tokens": 9},
    }
    ids = [await send(api, path, {**body, "stream": on}) for path, body in bodies.items() for on in (False, True)]
    history = [{"sender": "Eve", "message": "Ahoy."}, {"sender": "You", "message": "When?"}]
    persona = {"memory": "Eve sails.", "chat_history": history, "generation_params": {"max_output_tokens": 9}}
    predicted = await send(api, "/models/prod/predict", persona)
    counted = await send(api, "/v1/messages/count_tokens", CHAT)
    direct = await send(api, f"/models/{given}/predict", HELLO)
    records = await logged(api, bus, store, 9)
    for each in map(records.get, ids):
        assert (pick(each["request"], "messages", "max_tokens"), each["reply"]) == ((MESSAGES, 9), SAID), each
        assert datetime.fromisoformat(each["expires_at"]) - datetime.fromisoformat(each["time"]) == timedelta(days=7)
    turns = [("system", "Eve sails."), ("assistant", "Ahoy."), ("user", "When?")]
    assert pick(records[predicted], "request", "reply") == (
        {"messages": [{"role": role, "content": text} for role, text in turns], "max_tokens": 9},
        {"role": "assistant", "content": "Noon."},
    )
    assert records[counted]["request"] is records[direct]["request"] is None


async def test_a_model_and_the_arena_have_settings_of_their_own(api, bus, store, model):
    (one, _), (two, _) = await model("a/a"), await model("b/b")
    assert (await api("PUT", f"/recording/{one}", {"content": True}, ANN, 403))["code"] == "admin_only"
    assert (await api("PUT", "/recording/nothing_v1", {"content": True}, status=404))["code"] == "unknown_submission"
    assert list((await api("PUT", f"/recording/{one}", {"content": True}))["models"]) == [one]
    ids = [await send(api, f"/models/{each}/predict", HELLO) for each in (one, two)]
    assert (await api("PUT", f"/recording/{one}", {"content": False}))["models"] == {}
    duel = await api("POST", "/arena", HELLO, {"X-Seatrial-User": "cy"})
    side_a = api.headers["X-Request-Id"]
    await api("PUT", "/recording/arena", {"content": False})
    unkept = await send(api, "/arena", HELLO)
    records = await logged(api, bus, store, 6)
    assert [bool(records[each]["reply"]) for each in (*ids, unkept)] == [True, False, False]
    sides = (await api("GET", f"/requests?battle_id={duel['battle_id']}"))["requests"]
    assert {each["id"] == side_a: each["reply"]["content"] for each in sides} == {True: duel["a"], False: duel["b"]}
    assert {(it["user"], it["request"]["messages"][0]["content"]) for it in sides} == {("cy", "Hello")}


async def test_both_records_of_a_battle_show_its_vote_and_are_found_by_it(store, api):
    a, b, c, d, unvoted = (request_row(alias=None, battle_id=each) for each in "11223")
    votes = [
        FeedbackRow(
            id=f"fb_{seq}",
            time=now(),
            seq=seq,
            kind="battle",
            outcome=outcome,
            request_id=winner.id,
            loser_request_id=loser.id,
        )
        for seq, (outcome, winner, loser) in enumerate([("win", b, a), ("both_bad", c, d)])
    ]
    put_rows(store, [a, b, c, d, unvoted, *votes])
    found = {each["id"]: each["vote"] for each in (await api("GET", "/requests?feedback=any"))["requests"]}
    assert found == {a.id: "lost", b.id: "won", c.id: "both_bad", d.id: "both_bad"}
    assert (await api("GET", f"/requests/{unvoted.id}"))["vote"] is None
    assert (await api("GET", "/requests?feedback=up"))["requests"] == []


async def test_a_request_whose_client_leaves_is_recorded_as_that(api, bus, store, model):
    async def never(*_):
        await asyncio.Event().wait()

    given, bodies = await model("a/a", never)
    asking = asyncio.create_task(send(api, f"/models/{given}/predict", HELLO))
    await eventually(lambda: bodies)
    asking.cancel()
    (record,) = (await logged(api, bus, store, 1)).values()
    assert pick(record, "model", "status", "error_code") == (given, 499, "client_left")


async def test_only_admins_and_granted_developers_read_and_each_filter_narrows(api, store, model):
    given, _ = await model("a/a")
    old, failed, other, direct = rows = [
        request_row("Where is my parcel?", "Lost.", now() - timedelta(days=3), user="cy", key="shop"),
        request_row(time=now() - timedelta(hours=3), status=503),
        request_row(time=now() - timedelta(hours=2), alias="beta", user="cy"),
        request_row(time=now() - timedelta(hours=1), alias=None, model="other_v1"),
    ]
    thumb = FeedbackRow(id="fb_1", time=now(), seq=1, request_id=old.id, thumbs_up=False, text="Rude.")
    put_rows(store, [*rows, thumb])

    async def found(query, headers=None):
        return [each["id"] for each in (await api("GET", f"/requests?{query}", headers=headers))["requests"]]

    wanted = {"user=cy": [other, old], "alias=prod&user=cy": [old], "model=other_v1": [direct], "key=shop": [old]}
    wanted |= {"since=150m": [direct, other], "until=1d": [old], "text=PARCEL": [old], "content=true": [old]}
    wanted |= {"status=error": [failed], "status=503": [failed], "status=ok&since=1d": [direct, other]}
    wanted |= {"feedback=down": [old], "feedback=up": [], f"id={other.id}": [other]}
    for query, expected in wanted.items():
        assert await found(query) == [row.id for row in expected], query
    page = await api("GET", "/requests?limit=3")
    assert await found(f"cursor={page['next']}") == [old.id]
    for query in ("since=soon", "status=bad", "limit=0", "cursor=x"):
        assert (await api("GET", f"/requests?{query}", status=400))["message"].startswith(query.partition("=")[0])

    await api("PUT", "/aliases/prod", {"submission_id": given, "developer_uid": "bo", "readers": ["ann"]})
    for change in ({"record": {"content": True}}, {"readers": ["bo"]}):
        assert (await api("PUT", "/aliases/prod", change, BO, 403))["code"] == "admin_only"
    assert await found("", ANN) == await found("alias=prod", ANN) == [failed.id, old.id]
    assert (await api("GET", f"/requests/{old.id}", headers=ANN))["feedback"]["text"] == "Rude."
    assert (await api("GET", f"/requests/{other.id}", headers=ANN, status=404))["code"] == "unknown_request"
    for path, headers in (("?alias=beta", ANN), ("", BO), ("?alias=prod", BO), (f"/{old.id}", BO)):
        assert (await api("GET", f"/requests{path}", headers=headers, status=403))["code"] == "not_granted"
    await api("PUT", "/aliases/prod", {"record": {"content": True}})
    await api("DELETE", "/aliases/prod")
    again = await api("PUT", "/aliases/prod", {"submission_id": given})
    assert (again["readers"], again["record"]["content"]) == ([], False)
    await api("GET", "/requests", headers=ANN, status=403)


def test_the_first_setting_that_samples_a_request_decides_its_retention():
    of_alias, of_model = Recording(content=True, sample=0.1), Recording(content=True, sample=0.5, keep_days=1)
    rules = RecordingRules(bus=None)
    rules.current = rules.current.model_copy(update={"models": {"member_v1": of_model}})
    plan = Plan("prod", [], Alias.model_construct(record=of_alias))
    target = Target("blend_x", "incumbent", "member_v1")
    assert [rules.rule_for(plan, target, draw) for draw in (0, 0.1, 0.5)] == [of_alias, of_model, None]


def test_a_transcript_keeps_the_first_choice_and_passes_over_what_is_malformed():
    transcript = Transcript()
    for chunk in ({"error": {}}, {"choices": [7]}, {"choices": [{"index": 1, "text": "Other."}]}):
        transcript.read(chunk)
    assert transcript.message is None
    transcript.read({"choices": [{"index": 0, "text": "First.", "finish_reason": "length"}]})
    assert (transcript.message["content"], transcript.finish_reason) == ("First.", "length")


async def test_the_commands_turn_recording_on_and_show_what_was_recorded(api, bus, store, model):
    async def cli(*arguments, **options):
        env = {"SEATRIAL_URL": api.url, "SEATRIAL_API_KEY": KEYS["admin_keys"]["root"]}
        return await asyncio.to_thread(seatrial, *arguments, env=env, **options)

    given, _ = await model("a/a", answer)
    await api("PUT", "/aliases/prod", {"submission_id": given, "readers": ["bo"]})
    await cli("record", "prod", "--on", "--keep-days", "7", "--reader", "ann", "--revoke", "bo")
    await cli("record", given, "--on", "--sample", "0.5")
    settings = json.loads((await cli("record", "--json")).stdout)
    assert {name: (*it["record"].values(), it["readers"]) for name, it in settings.items()} == {
        "arena": (True, 1, 30, []),
        given: (True, 0.5, 30, []),
        "prod": (True, 1, 7, ["ann"]),
    }
    sent = await send(api, "/v1/chat/completions", {**CHAT, "user": "a+b &\x1b[2J"})
    await logged(api, bus, store, 1)
    listed = (await cli("requests", "--user", "a+b &\x1b[2J", "--since", "1h", "--status", "ok")).stdout
    assert (sent in listed, "\x1b" in listed) == (True, False)
    shown = (await cli("requests", sent)).stdout
    assert all(words in shown for words in ("When is high tide?", "Let me look.", "Hull", "7 in, 3 out"))
    assert "unknown_request" in (await cli("requests", "req_0", check=False)).stderr


async def test_the_client_reads_as_many_pages_as_its_limit_needs(api, store, monkeypatch):
    monkeypatch.setattr("seatrial.client.MAX_PAGE", 2)
    deep = {"nested": json.loads("[" * 198 + "]" * 198)}
    rows = put_rows(store, [request_row(time=now() - timedelta(seconds=age), metadata=deep) for age in range(6)])
    async with connect(api.url, key=KEYS["admin_keys"]["root"]) as client:
        assert [each.id for each in await client.requests(alias="prod", limit=5)] == [row.id for row in rows[:5]]
