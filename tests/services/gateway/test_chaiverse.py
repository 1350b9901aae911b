"""The requests of Chaiverse's Python client, and what it then reads. Each test names its module, at commit e4794be."""

from datetime import datetime

import pytest

from seatrial_common.contract.base import now
from seatrial_common.contract.events import LogLine
from tests.support.gateway import ANN, KEYS, gateway
from tests.support.waiting import eventually

DEVELOPER_KEY = {"developer_key": KEYS["api_keys"]["ann"]}
PARAMS = {"temperature": 0.75, "repetition_penalty": 1.13, "top_p": 0.2, "top_k": 40, "stopping_words": ["\n"]}
TEMPLATES = {f"{part}_template": f"### {{{part}}}\n" for part in ("memory", "prompt")}
TEMPLATES |= {"bot_template": "{message}\n", "user_template": "{message}\n", "response_template": "{bot_name}:"}


@pytest.fixture
async def api(managed):
    async with gateway(**KEYS) as client:
        yield client


def read_time(text):
    assert not text.endswith("Z"), "Python before 3.11 cannot read that"
    return datetime.fromisoformat(text)


async def test_submit(api, managed):
    body = {"model_repo": "org/model", "generation_params": PARAMS, "formatter": TEMPLATES, "model_name": "mine"}
    given = (await api("POST", "/models/submit", body, ANN))["submission_id"]
    await managed.append_once(LogLine(submission_id=given, timestamp=now(), level="info", service="s", entry="Said"))
    info = await api("GET", f"/models/{given}", None, ANN)
    assert [(bool(read_time(line["timestamp"])), line["entry"]) for line in info["logs"]] == [(True, "Said")]
    assert info["submission"]["generation_params"].items() >= PARAMS.items()
    assert list(await api("GET", "/models/", None, ANN)) == [given]


async def test_chat_and_evaluate(api, model):
    given, _ = await model("org/model", developer_uid="ann")
    history = [{"sender": "Tom", "message": "Hi"}, {"sender": "user", "message": "hello"}]
    body = {"memory": "m", "prompt": "p", "chat_history": history, "bot_name": "Tom", "user_name": "You"}
    assert (await api("POST", f"/models/{given}/chat", body, ANN)).keys() >= {"model_input", "model_output"}
    assert (await api("GET", f"/models/{given}/evaluate", None, ANN, 409))["code"] == "under_way"


async def test_leaderboard_formatter(api, model):
    given, _ = await model("org/model", developer_uid="ann")
    await api("GET", f"/v1/models/{given}", None, DEVELOPER_KEY)
    await api("GET", "/leaderboard", None, {"developer_key": "wrong"}, 401)
    row = (await api("GET", "/leaderboard", None, DEVELOPER_KEY))[given]
    assert row.keys() >= {"thumbs_up", "thumbs_down", "model_num_parameters", "model_repo", "reward_repo", "elo_rating"}
    assert read_time(row["timestamp"]).tzinfo
    for bound, rows in (("start_date", [given]), ("end_date", [])):
        assert list(await api("GET", f"/leaderboard?{bound}=2024-01-01T00:00:00%2B00:00", None, DEVELOPER_KEY)) == rows


async def test_feedback_and_feedback_metrics(api, model):
    given, _ = await model("org/model", developer_uid="ann")
    conversation = [{"sender": "user", "message": "Hello"}, {"sender": "Tom", "message": "Hi"}]
    thumbs = {"kind": "thumbs", "submission_id": given, "thumbs_up": True, "text": "Good"}
    for more in ({"conversation": conversation, "user_id": "u_1"}, {"user_id": "u_1"}, {}):
        await api("POST", "/feedback", {**thumbs, **more}, ANN)

    async def all_three():
        found = (await api("GET", f"/feedback/{given}", None, ANN))["feedback"]
        return len(found) == 3 and found

    feedback = await eventually(all_three)
    for key, each in feedback.items():
        assert int(key.split("_")[-1]) == int(datetime.fromisoformat(each["time"]).timestamp())
        assert (each["conversation_id"], each["model_name"], each["public"], each["text"]) == (key, given, True, "Good")
    assert len({key.split("_")[3] for key in feedback}) == 2
    messages = sorted(next(iter(feedback.values()))["messages"], key=lambda each: each["sent_date"])
    said = [(it["sender"]["name"], "_bot" in it["sender"]["uid"], it["content"], it["deleted"]) for it in messages]
    assert said == [("user", False, "Hello", False), ("Tom", True, "Hi", False)]


async def test_a_published_thumb_with_a_conversation_of_another_shape_still_counts(api, model, managed):
    given, _ = await model("org/model", developer_uid="ann")
    thumbs = {"kind": "thumbs", "submission_id": given, "thumbs_up": True, "conversation": "c-17"}
    assert "conversation" in (await api("POST", "/feedback", thumbs, ANN, 400))["message"]
    await managed.send("submission.feedback", thumbs)

    async def feedback():
        return list((await api("GET", f"/feedback/{given}", None, ANN))["feedback"].values())

    assert [each["messages"] for each in await eventually(feedback)] == [[]]
