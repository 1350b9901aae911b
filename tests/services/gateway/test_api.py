import asyncio
import json
import re
from base64 import b64encode

import jsonschema
import pytest

from seatrial_common.contract.events import HealthChanged, Progress, Repeated, Rerun
from seatrial_common.contract.submission import Submission
from seatrial_common.errors import FinalError
from seatrial_common.settings import load
from seatrial_deployer.app import lifespan as deployer
from seatrial_deployer.settings import DeployerSettings
from seatrial_gateway.settings import GatewaySettings
from tests.support.gateway import ANN, BO, HELLO, KEYS, ROOT, gateway
from tests.support.services import QUICK, accept, end_stage, running, set_status
from tests.support.waiting import eventually

TOKEN = "a-token-in-no-known-format"
CHAIVERSE = {
    "model_repo": "org/model",
    "model_name": "Mine",
    "generation_params": {"temperature": 0.9, "stopping_words": ["\n"], "best_of": 4},
    "formatter": {"response_template": "{bot_name}:"},
    "platform": "vllm",
    "hf_auth_token": None,
}


@pytest.fixture
async def keyed(managed):
    async with gateway(**KEYS, max_pending=2) as client:
        yield client


async def test_a_script_for_chaiverse_works(keyed):
    assert await keyed("POST", "/models/submit", CHAIVERSE, ANN) == {"submission_id": "org-model_v1"}
    assert (await keyed("GET", "/models/", None, ANN))["org-model_v1"]["status"] == "pending"
    shown = await keyed("GET", "/models/org-model_v1", None, ANN)
    assert (shown["developer_uid"], shown["submission"]["generation_params"]["best_of"]) == ("ann", 4)
    for method, action, status in (
        ("GET", "deactivate", "inactive"),
        ("POST", "redeploy", "pending"),
        ("GET", "teardown", "inactive"),
    ):
        assert (await keyed(method, f"/models/org-model_v1/{action}", None, ANN))["status"] == status
    assert (await keyed("GET", "/models/org-model_v1/deactivate", None, ANN, 409))["code"] == "wrong_status"
    assert await keyed("GET", "/feedback/org-model_v1", None, ANN) == {"thumbs_up": 0, "thumbs_down": 0, "feedback": {}}


async def test_a_developer_acts_only_on_their_own(keyed):
    await keyed("POST", "/models/submit", CHAIVERSE, ANN)
    for path in ("/models/{}", "/models/{}/events", "/models/{}/deactivate", "/models/{}/teardown", "/feedback/{}"):
        await keyed("GET", path.format("org-model_v1"), None, BO, 404)
        await keyed("GET", path.format("org-model_v1"), None, None, 401)
        await keyed("GET", path.format("*"), None, ROOT, 404)
    await keyed("GET", "/leaderboard", None, {"Authorization": "Bearer wrong"}, 401)
    assert await keyed("GET", "/models/?developer_uid=ann", None, BO) == {}
    for more in ({"developer_uid": "ann"}, {"hf_token_secret": "anns"}):
        await keyed("POST", "/models/submit", {**CHAIVERSE, **more}, BO, 403)
    await keyed("POST", "/feedback", {"battle_id": "1", "winner": "a_v1", "loser": "b_v1"}, ANN, 403)
    await keyed("POST", "/models/org-model_v1/pin", None, ANN, 403)
    await keyed("POST", "/models/org-model_v1/pin", None, ROOT)
    assert (await keyed("GET", "/models/org-model_v1", None, ROOT))["pinned"]


async def test_no_page_or_link_elsewhere_can_act(api):
    await api("POST", "/models/submit", CHAIVERSE, {"Origin": api.url})
    for headers in (
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Host": "example.com"},
        {"Host": "127.0.0.1.example.com"},
    ):
        await api("POST", "/models/org-model_v1/deactivate", None, headers, 403)
    await api("GET", "/models/org-model_v1/deactivate", None, {"Authorization": ""}, 401)
    assert (await api("GET", "/models/org-model_v1", None, {"Host": "localhost:9"}))["status"] == "pending"
    await api("GET", "/models/org-model_v1/deactivate", None, {"Authorization": "Bearer any"}, 401)


@pytest.mark.parametrize(
    ("settings", "fault"),
    [({}, "needs SEATRIAL_ADMIN_KEY"), ({"api_keys": {"a": "tiny"}}, "at least 16")],
)
def test_it_does_not_start_unguarded(settings, fault):
    with pytest.raises(FinalError, match=fault):
        load(GatewaySettings, **settings)


async def test_limits_answer_with_their_cause(keyed):
    assert (
        "best_of"
        in (
            await keyed("POST", "/models/submit", {"model_repo": "a/b", "generation_params": {"best_of": 99}}, ANN, 400)
        )["message"]
    )
    await keyed("POST", "/models/submit", {"model_repo": "a/b", "model_name": "x" * 70_000}, ANN, 413)
    answers = await asyncio.gather(*(keyed("POST", "/models/submit", CHAIVERSE, ANN, None) for _ in range(5)))
    assert [each.get("code") for each in answers].count("too_many_pending") == 3
    async with gateway(**KEYS, rate_limit=0.01) as slow:
        await slow("GET", "/me", None, ANN)
        assert (await slow("GET", "/me", None, ANN, 429))["code"] == "rate_limited"
        assert int(slow.headers["Retry-After"]) > 1
        await slow("GET", "/me", None, BO)


async def test_a_token_stays_off_the_stream_and_is_deleted_after_use(api, managed, home):
    await api("POST", "/models/submit", {**CHAIVERSE, "hardware": "abacus", "hf_auth_token": TOKEN}, status=400)
    await api("POST", "/models/submit", {**CHAIVERSE, "hf_auht_token": TOKEN}, status=400)
    await api("POST", "/models/submit", {**CHAIVERSE, "hf_auth_token": f" {TOKEN}\n"})
    name = (await managed.get(Submission, submission_id="org-model_v1")).hf_token_secret
    assert {path.name: path.read_text() for path in (home / "secrets").iterdir()} == {name: TOKEN}
    for seq in range(1, (await managed.js.stream_info("SUBMISSIONS")).state.last_seq + 1):
        assert TOKEN.encode() not in await managed.data_at("SUBMISSIONS", seq)
    async with running(deployer, DeployerSettings(**QUICK)):
        await end_stage(managed, "org-model_v1", "fidelity", "skipped")
        await eventually(lambda: not list((home / "secrets").iterdir()))


async def test_a_name_in_chinese_counts_by_its_bytes_and_a_refusal_leaves_no_token(api, home):
    async def post(characters):
        body = {"model_repo": "a/b", "hf_auth_token": TOKEN, "formatter": {"memory_template": "名" * characters}}
        data = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
        async with api.session.post(f"{api.url}/models/submit", data=data) as answer:
            return answer.status, len(data) <= 2**16

    assert await post(21_810) == (413, True), "it is the event, with the secret's name, that is too large"
    assert list((home / "secrets").iterdir()) == []
    assert await post(20_000) == (200, True)


async def test_a_reused_request_id_with_another_body_gets_a_warning(api):
    body = {"model_repo": "a/b", "request_id": "r", "hf_auth_token": TOKEN}
    assert [await api("POST", "/models/submit", body) for _ in range(2)] == [{"submission_id": "a-b_v1"}] * 2
    answer = await api("POST", "/models/submit", {**body, "profile": "q4"})
    assert (answer["submission_id"], answer["warning"]["code"]) == ("a-b_v1", "body_differs")


async def test_pages_go_from_the_newest_to_the_oldest(api):
    for _ in range(5):
        await api("POST", "/models/submit", {"model_repo": "a/b"})
    pages, path = [], "/models/?limit=2"
    while path:
        pages.append([name[-1] for name in await api("GET", path)])
        path = (found := re.search("<(.+)>", api.headers.get("Link", ""))) and found[1]
    assert pages == [["5", "4"], ["3", "2"], ["1"]]
    assert await api("GET", "/models/?cursor=1") == {}
    assert "limit" in (await api("GET", "/models/?limit=0", status=400))["message"]


async def next_event(answer):
    while (block := (await answer.content.readuntil(b"\n\n")).decode()).startswith(":"):
        pass
    fields = dict(line.split(": ", 1) for line in block.strip().split("\n"))
    return fields["event"], fields["id"], json.loads(fields["data"])


async def test_events_come_live_and_resume_where_they_stopped(api, managed):
    await api("POST", "/models/submit", {"model_repo": "a/b"})
    async with api.session.get(url := f"{api.url}/models/a-b_v1/events") as answer:
        assert (await next_event(answer))[2]["status"] == "pending"
        assert (await next_event(answer))[2]["waiting"] == "worker"
        await end_stage(managed, "a-b_v1", "quantize", "failed")
        kind, cursor, _ = await next_event(answer)
    async with api.session.get(url, headers={"Last-Event-ID": cursor}) as answer:
        assert (kind, (await next_event(answer))[2]["status"]) == ("stage", "failed")
    await managed.append_once(HealthChanged(submission_id="a-b_v1", run=1, health="asleep"))
    async with api.session.get(url, headers={"Last-Event-ID": "9999-9999-9999-9999-9999"}) as answer:  # Of format 1.
        assert (await next_event(answer))[0] == "health"


async def test_every_run_and_rerun_is_read_without_a_scan_of_the_stream(bus):
    """Without the manager, whose own loops read the stream too."""
    run = {"submission_id": "model_v1", "run": 2}
    await accept(bus)
    await end_stage(bus, "model_v1", "mirror")
    await set_status(bus, "model_v1", "pending", run=2)
    await end_stage(bus, "model_v1", "profile", "failed", run=2)
    for take in (7, 9):
        await bus.append_if_newer(Rerun(stage="profile", take=take, **run), lambda each: each.take)
        await bus.append_once(Repeated(stage="profile", take=take, outcome="failed", seconds=take, **run))
    await bus.append_once(Progress(stage="deploy", message="Loading", **run))

    async with gateway() as api:
        reads = await bus.client.subscribe("$JS.API.STREAM.MSG.GET.*")
        details = await api("GET", "/models/model_v1")
        assert (details["stages"]["profile"]["seconds"], details["failed_reruns"]) == (9, {})
        async with api.session.get(f"{api.url}/models/model_v1/events") as answer:
            told = []
            while len(told) < 7:
                kind, _, data = await next_event(answer)
                told += [] if kind == "log" else [f"{kind} {data['run']} {data.get('seconds', '')}".strip()]
    assert told == ["status 1", "stage 1 0.0", "status 2", "stage 2 0.0", "stage 2 7.0", "stage 2 9.0", "progress 2"]
    asked = [(await reads.next_msg()).data for _ in range(reads.pending_msgs)]
    assert any(b"submission.repeated" in each for each in asked)
    assert [each for each in asked if b"*" in each] == []


async def test_the_openapi_document_describes_what_the_server_does(store, api, model):
    document, (given, _), (other, _) = await api("GET", "/openapi.json"), await model("a/a"), await model("b/b")
    await api("GET", f"/v1/models/{other}")  # It waits for the gateway's routes.
    bodies = {
        "/models/submit": CHAIVERSE,
        "/models/submit_blend": {"submissions": [given, other]},
        "/feedback": {"battle_id": "1", "winner": given, "loser": other},
        "/arena/vote": {"battle_id": (await api("POST", "/arena", HELLO))["battle_id"], "winner": "a"},
        "/voters/void": {"key": "(operator)", "user": "eve"},
        "/voters/restore": {"key": "(operator)", "user": "eve"},
        "/stages/{name}/pause": {"why": "A test."},
        "/aliases/{name}": {"submission_id": other},
        "/aliases/{name}/rollback": {"why": "A test."},
        "/models/{id}": {"visibility": "team"},
        "/recording/{id}": {"content": True},
        "/models/{id}/labels": {"report": "a", "position": 0, "unsafe": True},
        "/models/{id}/flagged": {"all": True},
        "/backtests": {"alias": "score", "candidates": [other]},
        "/gc": {"dry_run": True},
        "/keys": {"name": "score", "role": "app"},
        "/policy": {"retirement": {"keep_best": 9}},
        "/policy/files": {"name": "a.csv", "content": b64encode(b"prompt,exact\na,b").decode(), "dry_run": True},
        "/secrets/{name}": {"token": "a-token"},
        "/v1/completions": {"model": given, "prompt": "Hi"},
        "/v1/chat/completions": {"model": given, "messages": [{"role": "user", "content": "Hi"}]},
        "/v1/responses": {"model": given, "input": [{"role": "user", "content": "Hi"}]},
        "/v1/messages": {"model": given, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1},
        "/v1/messages/count_tokens": {"model": given, "messages": [{"role": "user", "content": "Hi"}]},
    }
    third, _ = await model("c/c")
    await api("POST", "/keys", bodies["/keys"])  # It is revoked below, and then made again.
    refused = set()
    for path in sorted(
        document["paths"], key=lambda path: "get" in document["paths"][path] and "post" in document["paths"][path]
    ):
        for method, operation in document["paths"][path].items():
            for named in (other, third) if path.startswith("/aliases") else ():
                await api("PUT", "/aliases/score", {"submission_id": named})
            body = bodies.get(path, HELLO) if "requestBody" in operation else None
            if body:
                jsonschema.validate(
                    body, {**document, **operation["requestBody"]["content"]["application/json"]["schema"]}
                )
            url = api.url + path.format(id=given, name="score", seq=1, user="ann")
            async with api.session.request(method, url, json=body) as answer:
                described = operation["responses"][str(answer.status) if answer.ok else "default"]["content"][
                    answer.content_type
                ]
                if described:
                    jsonschema.validate(await answer.json(), {**document, **described["schema"]})
                if not answer.ok:
                    refused.add((await answer.json())["error"]["code"])
    no_service = {"service_absent", "unknown_gc", "unknown_backtest", "unknown_request"}
    assert refused >= no_service
    refused -= no_service
    # No profile, no stage named, an action repeated, no OpenAI routes, a built-in stage, and nothing set aside.
    refused.remove("no_evaluation")  # No suite has been run.
    refused.remove("no_score")  # Nor has it been scored.
    assert refused == {"no_profile", "invalid_request", "wrong_status", "bad_reply", "stage_in_use", "no_dead_letter"}
