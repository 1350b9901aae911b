"""With keys on, another developer's submission that is not deployed looks like none at all."""

import json

import pytest

from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.events import Health, Reason
from seatrial_common.queries.health import publish_health
from seatrial_common.records.servers import ServerChoice
from seatrial_gateway.server import OPERATIONS
from tests.support.gateway import ANN, BO, HELLO, KEYS, ROOT, deploy, gateway
from tests.support.services import end_stage
from tests.support.waiting import eventually, status_is


@pytest.fixture
async def keyed(managed):
    async with gateway(**KEYS, rate_limit=10**6) as client:
        yield client


async def everything_about(api, named, key):
    """What each route answers when it is given the id, wherever it takes one."""
    bodies = {
        "/models/submit": {"members": [named]},
        "/models/submit_blend": {"submissions": [named]},
        "/feedback": {"kind": "thumbs", "submission_id": named, "thumbs_up": False},
        "/v1/completions": {"model": named, "prompt": "Hi"},
        "/v1/chat/completions": {"model": named, "messages": [{"role": "user", "content": "Hi"}]},
        "/v1/responses": {"model": named, "input": "Hi"},
        "/v1/messages": {"model": named, "max_tokens": 8, "messages": [{"role": "user", "content": "Hi"}]},
        "/v1/messages/count_tokens": {"model": named, "messages": [{"role": "user", "content": "Hi"}]},
    }
    answers = {}
    for each in OPERATIONS:
        body = bodies.get(each.path, HELLO) if each.body else None
        said = await api(
            each.method,
            f"{each.path.format(id=named, name=named, seq=1, user=named)}?stage=score&developer_uid=ann",
            body,
            key,
            None,
        )
        answers[each.method, each.path] = api.status, json.dumps(said)
    return answers


@pytest.mark.parametrize("status", ["pending", "inactive"])
async def test_no_route_tells_it_from_an_id_that_was_never_given(keyed, managed, status):
    if status == "pending":
        await submit(managed, {"model_repo": "a/secret", "developer_uid": "ann"})
    else:
        await deploy(managed, "a/secret", developer_uid="ann")
        await keyed("POST", "/feedback", {"kind": "thumbs", "submission_id": "a-secret_v1", "thumbs_up": True}, BO)
        await keyed("POST", "/models/a-secret_v1/deactivate", None, ROOT)
        await eventually(lambda: keyed("GET", "/leaderboard", None, ANN))
    real, never = [await everything_about(keyed, named, BO) for named in ("a-secret_v1", "a-secret_v2")]
    assert real == {route: (code, said.replace("_v2", "_v1")) for route, (code, said) in never.items()}
    assert not [route for route, (_, said) in never.items() if "a-secret_v1" in said]
    await status_is(managed, "a-secret_v1", status)


async def test_a_deployed_one_can_be_talked_to_and_not_acted_on(keyed, managed, model):
    given, _ = await model("a/a", developer_uid="ann")
    await keyed("POST", f"/models/{given}/chat", HELLO, BO)
    for action in ("", "/events", "/deactivate", "/teardown", "/rerun?stage=score"):
        assert (await keyed("GET", f"/models/{given}{action}", None, BO, 403))["code"] == "not_yours"


async def test_a_reused_artifact_names_its_maker_only_while_that_is_deployed(keyed, managed):
    async def shown_to(key):
        return (await keyed("GET", "/models/a-b_v1", None, key))["stages"]["quantize"]["result"]["artifact_uri"]

    maker, uri = await deploy(managed, "a/secret", developer_uid="ann"), "s3://b/artifacts/a-secret-v1-0123456789ab/1/"
    await submit(managed, {"model_repo": "a/b", "developer_uid": "bo"})
    await end_stage(managed, "a-b_v1", "quantize", result={"artifact_uri": uri})
    assert await shown_to(BO) == uri
    await request(managed, "deactivate", maker)
    await status_is(managed, maker, "inactive")
    assert (await shown_to(BO), await shown_to(ROOT)) == ("s3://b/artifacts/shared/1/", uri)
    async with keyed.session.get(f"{keyed.url}/models/a-b_v1/events", headers=BO) as answer:
        assert b"secret" not in await answer.content.readuntil(b"artifacts/shared")


@pytest.mark.parametrize(
    ("developer", "host", "shown"),
    [
        ("ann", "a-first-v1-predictor", "shared"),
        ("bo", "a-first-v1-predictor", "a-first-v1-predictor"),
        ("ann", "server-0123456789ab-predictor", "server-0123456789ab-predictor"),
    ],
)
async def test_an_endpoint_does_not_name_a_hidden_run_that_started_its_server(keyed, managed, developer, host, shown):
    await submit(managed, {"model_repo": "a/first", "developer_uid": developer})
    endpoint = "http://{}.ml.svc.cluster.local/runs/a-b-v1"
    await deploy(managed, "a/b", endpoint.format(host), developer_uid="bo")
    assert (await keyed("GET", "/models/a-b_v1", None, BO))["endpoint"] == endpoint.format(shown)


@pytest.mark.parametrize("server", ["a-secret-v1", "a-secret-v1-r2", "a-secr-bcdefghi"])
@pytest.mark.parametrize("has_choice", [False, True])
async def test_an_older_server_does_not_name_the_hidden_run_that_started_it(keyed, managed, server, has_choice):
    await submit(managed, {"model_repo": "a/secret", "developer_uid": "ann"})
    await submit(managed, {"model_repo": "a/b", "developer_uid": "bo", "labels": {"server": "mine-v1"}})
    if has_choice:
        await managed.put(ServerChoice(submission_id="a-b_v1", run=1, server="a-secret-v1"))
    deployed = {"name": "a-b-v1", "endpoint": "http://127.0.0.1:1", "server": server}
    await end_stage(managed, "a-b_v1", "deploy", result=deployed | {"replicas_url": f"http://{server}-replicas.ml.svc"})
    reason = Reason(code="planted", message=f"The pod {server}-predictor-7 stopped.")
    await publish_health(managed, "a-b_v1", 1, Health.UNHEALTHY, reason)
    await end_stage(managed, "a-b_v1", "stress-check")
    await status_is(managed, "a-b_v1", "deployed")

    shown, listed = [await keyed("GET", path, None, BO) for path in ("/models/a-b_v1", "/models/")]
    assert shown["stages"]["deploy"]["result"]["server"] == "shared"
    assert listed["a-b_v1"]["health_reason"]["message"] == "The pod shared-predictor-7 stopped."
    assert shown["labels"] == {"server": "mine-v1"}
    assert "a-secr" not in str([shown, listed])
    async with keyed.session.get(f"{keyed.url}/models/a-b_v1/events", headers=BO) as answer:
        assert b"a-secr" not in await answer.content.readuntil(b"shared-replicas")
    assert (await keyed("GET", "/models/a-b_v1", None, ROOT))["stages"]["deploy"]["result"]["server"] == server


async def test_states_are_given_only_for_what_the_caller_may_know_of(keyed, managed):
    for name in ("shared", "private", "served"):
        await deploy(managed, f"a/{name}", public=name == "shared", developer_uid="ann")
    await keyed("PUT", "/aliases/prod", {"submission_id": "a-served_v1"}, ROOT)
    await publish_health(managed, "a-served_v1", 1, Health.UNHEALTHY)
    path = "/states?id=a-shared_v1&id=a-private_v1&id=a-served_v1&id=a-absent_v1"
    assert await keyed("GET", path, None, BO) == {
        "a-shared_v1": {"status": "deployed", "health": None},
        "a-served_v1": {"status": "deployed", "health": "unhealthy"},
    }
    assert set(await keyed("GET", path, None, ANN)) == {"a-shared_v1", "a-private_v1", "a-served_v1"}
