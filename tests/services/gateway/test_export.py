"""`seatrial export`, from requests, thumbs and votes at a real gateway, through the recorder, to the files."""

import asyncio
import json

import pytest

from seatrial_common.contract.request_log import time_of_request
from seatrial_gateway.api import examples
from seatrial_recorder.app import lifespan
from seatrial_recorder.settings import RecorderSettings
from tests.support.gateway import ANN, BO, KEYS, ROOT, gateway
from tests.support.predictors import chat_reply, reply
from tests.support.services import QUICK, running
from tests.support.stack import seatrial
from tests.support.waiting import eventually


@pytest.fixture
async def api(store, managed, monkeypatch):
    monkeypatch.setattr(examples, "_PAGE", 2)
    async with running(lifespan, RecorderSettings(**QUICK)), gateway(**KEYS) as client:
        yield client


def saying(text):
    async def answer(_number, body):
        return reply(text) if "chat_history" in body else chat_reply(text)

    return answer


async def test_thumbs_corrections_and_votes_become_rows_for_those_who_may_read_them(api, model, tmp_path):
    (served, _), (rival, _) = await model("org/served", saying("shipping")), await model("org/rival", saying("rival"))
    settings = {"submission_id": served, "record": {"content": True}, "readers": ["ann"]}
    await api("PUT", "/aliases/prod", settings, ROOT)
    thumbs = {
        "Parcel?": {"thumbs_up": True},
        "Refund?": {"thumbs_up": False, "correction": "billing"},
        "Hm": {"thumbs_up": False},
        "Hi": {},
    }
    for prompt, thumb in thumbs.items():
        await api(
            "POST", "/v1/chat/completions", {"model": "prod", "messages": [{"role": "user", "content": prompt}]}, ROOT
        )
        if thumb:
            await api("POST", "/feedback", {"feedback_id": api.headers["X-Seatrial-Feedback-Id"], **thumb}, ROOT)
    for voter in ("honest", "cheat"):
        headers = ROOT | {"X-Seatrial-User": voter}
        battle = await api("POST", "/arena", {"chat_history": [{"sender": "user", "message": voter}]}, headers)
        winner = "a" if "rival" in json.dumps(battle["a"]) else "b"
        await api("POST", "/arena/vote", {"battle_id": battle["battle_id"], "winner": winner}, headers)
    await api("POST", "/voters/void", {"key": "root", "user": "cheat"}, ROOT)
    conversation = [{"sender": "user", "message": "Told"}, {"sender": "Bot", "message": "later"}]
    told = {"kind": "thumbs", "submission_id": "prod", "thumbs_up": True, "conversation": conversation}
    await api("POST", "/feedback", told, ROOT)

    async def all_is_in_the_log():
        found = await api("GET", "/examples?name=prod&source=conversations", headers=ROOT)
        return found["examples"] and len((await api("GET", "/requests", headers=ROOT))["requests"]) == 8

    await eventually(all_is_in_the_log)
    (example,) = (await api("GET", "/examples?name=prod&source=conversations", headers=ROOT))["examples"]
    assert time_of_request(example["id"]), "erasure finds a suite's case only by an id in this form"

    async def export(name, form, who=ROOT):
        env = {"SEATRIAL_URL": api.url, "SEATRIAL_API_KEY": who["Authorization"].split()[1]}
        arguments = ["export", name, "--format", form, "--test-share", 0, "--json"]
        done = await asyncio.to_thread(seatrial, *arguments, env=env, cwd=tmp_path, check=False)
        if done.returncode:
            return json.loads(done.stdout)["error"]["code"]
        file = tmp_path / json.loads(done.stdout)["train"]["path"]
        assert file.stat().st_mode & 0o777 == 0o600
        rows = map(json.loads, file.read_text().splitlines())
        return {tuple(message["content"] for column in row.values() for message in column) for row in rows}

    imitated = {("Parcel?", "shipping"), ("Refund?", "billing"), ("Hi", "shipping"), ("Told", "later")}
    corrected, voted = ("Refund?", "billing", "shipping"), ("honest", "rival", "shipping")
    assert await export("prod", "sft", ANN) == await export(served, "sft") == imitated
    assert await export("prod", "dpo") == {corrected, voted}
    assert await export("prod", "dpo", ANN) == {corrected}, "the arena's prompts are not the alias's traffic"
    assert await export("arena", "dpo") == {voted}
    refused = [await export("prod", "sft", BO), await export("arena", "dpo", ANN), await export(served, "sft", ANN)]
    assert refused == ["not_granted"] * 3
    assert [await export("typo", "sft"), await export(rival, "sft")] == ["unknown_alias", "nothing_to_export"]
