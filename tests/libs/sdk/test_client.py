"""The client and the commands that are built on it. Each test runs over NATS, and over HTTP with a key."""

import asyncio
import json
from contextlib import aclosing
from datetime import timedelta
from types import SimpleNamespace

import pytest

import seatrial
from seatrial_common.contract.base import now
from seatrial_common.process.ports import free_port
from tests.support.gateway import KEYS, gateway
from tests.support.platform import hollow_platform
from tests.support.stack import seatrial as command

ADMIN, DEVELOPER = KEYS["admin_keys"]["root"], KEYS["api_keys"]["ann"]


@pytest.fixture(params=["nats", "http"])
async def platform(request, bus, nats_server):
    async with hollow_platform(), gateway(**KEYS) as api:
        url = nats_server.url if request.param == "nats" else api.url

        async def cli(*arguments, **options):
            env = {"SEATRIAL_NATS_URL": f"nats://127.0.0.1:{free_port()}"}
            where = ("--url", url, "--key", ADMIN)
            done = await asyncio.to_thread(command, *arguments, "--json", *where, env=env, **options)
            return json.loads(done.stdout)

        async with seatrial.connect(url, key=ADMIN) as client:
            yield SimpleNamespace(url=url, client=client, cli=cli)


async def test_a_whole_life(platform):
    client = platform.client
    given = await client.submit("org/model", profile="q4z", request_id="once")
    assert await client.submit("org/model", profile="q4z", request_id="once") == given
    status = await client.wait(given, timeout=60)
    assert (status.status, status.reason, len(status.trace_id)) == ("deployed", None, 32)
    report = await client.wait_for_report(given)
    assert list(report.stages) == ["quantize", "fidelity", "deploy", "stress-check", "score", "profile"]
    assert (await client.wait_for_rerun(await client.rerun(given, "score"))).stage == "score"
    await client.pin(given)
    assert (await client.leaderboard())[given].pinned
    for refused, code in (
        (client.deactivate(given, run=2), "stale_run"),
        (client.redeploy(given), "wrong_status"),
        (client.rerun(given, "deploy"), "invalid_request"),
        (client.report("*"), "unknown_submission"),
        (client.status("none_v1"), "unknown_submission"),
        (client.pause("nothing"), "unknown_stage"),
        (client.replay(1), "no_dead_letter"),
    ):
        with pytest.raises(seatrial.SubmissionError) as caught:
            await refused
        assert caught.value.code == code
    with pytest.raises(seatrial.SubmissionError, match="profil: unknown key"):
        await client.submit("org/model", profil="q4")
    await client.teardown(given)
    statuses = []
    async with aclosing(client.events(given)) as events:
        while "torndown" not in statuses:
            statuses += [event.status] if isinstance(event := await anext(events), seatrial.StatusChanged) else []
    assert statuses == ["pending", "deployed", "inactive", "torndown"]
    assert (await client.wait(given)).status == "deployed"


async def test_aliases_and_usage(platform):
    client = platform.client
    a, b = [(await client.wait(await client.submit("org/model"))).submission_id for _ in range(2)]
    await client.promote(a, "prod")
    state = await platform.cli("promote", b, "--as", "prod", "--canary", "5,25,50", "--why", "It is newer.")
    assert (state["submission_id"], state["canary"]["steps"]) == (a, [5, 25, 50])
    assert (await platform.cli("rollback", "prod"))["canary"] is None
    await client.promote(b, "prod")
    assert (await platform.cli("aliases"))["prod"]["previous"] == a
    actions = [move.action for move in await client.alias_history("prod")]
    assert actions == ["promoted", "rolled_back", "canary_began", "promoted"]
    state = await platform.cli("aliases", "prod", "--no-fallback", "--developer", "ann", "--why", "It is hers.")
    assert state["reason"]["message"] == "It does not fall back. ann may move it. It is hers."
    state = await platform.cli("promote", b, "--as", "prod", "--fallback", a, "--fallback", "previous")
    assert state["fallbacks"] == [a, "previous"]
    for refused, code in (
        (client.teardown(a), "held_by_alias"),
        (client.promote("none_v1", "prod"), "unknown_submission"),
        (client.promote(a, "a.*"), "invalid_request"),
        (client.rollback("none"), "unknown_alias"),
        (client.configure_alias("prod", developer_uid="anne"), "invalid_request"),
    ):
        with pytest.raises(seatrial.SubmissionError) as caught:
            await refused
        assert caught.value.code == code
    await client.teardown(a, force=True)
    await client.remove_alias("prod")
    assert await client.aliases() == []
    assert (await client.usage(timedelta(days=2), by="day,alias")).by == ["day", "alias"]


async def test_the_blocking_twin(platform):
    def use():
        with seatrial.connect(platform.url, key=ADMIN) as client:
            given = client.submit("org/model")
            assert client.wait(given).status == "deployed"
            assert next(client.events(given)).status == "pending"
            client.pause("quantize", "for a test")
            with pytest.raises(TimeoutError):
                client.wait(client.submit("org/model"), timeout=0.3)
        with pytest.raises(seatrial.SubmissionError), seatrial.connect(platform.url, key=ADMIN) as client:
            client.status("none_v1")

    await asyncio.to_thread(use)
    public = [{name for name in dir(kind) if name[0] != "_"} for kind in (seatrial.Client, seatrial.BlockingClient)]
    assert public[0] == public[1]


async def test_filters(platform):
    client = platform.client
    await client.wait(first := await client.submit("org/a", labels={"team": "x y&z", "tier": "1"}, developer_uid="ann"))
    between = now()
    await client.pause("quantize")
    second = await client.submit("org/b", labels={"team": "b"})
    for filters, found in (
        ({}, [first, second]),
        ({"status": "pending"}, [second]),
        ({"status": ["pending", "deployed"], "labels": {"team": None}}, [first, second]),
        ({"labels": {"team": "x y&z", "tier": "1"}}, [first]),
        ({"labels": {"team": "b", "tier": "1"}}, []),
        ({"developer_uid": "ann"}, [first]),
        ({"model_repo": "https://huggingface.co/Org/B"}, [second]),
        ({"older_than": between}, [first]),
        ({"newer_than": between}, [second]),
        ({"older_than": timedelta(hours=1)}, []),
        ({"newer_than": "1h"}, [first, second]),
    ):
        assert [each.submission_id for each in await client.submissions(**filters)] == found, filters


async def test_the_commands(platform, tmp_path):
    cli, file = platform.cli, tmp_path / "models.yaml"
    file.write_text(
        "- model_repo: org/a\n  labels: {wave: 1}\n- {model_repo: org/b, generation_params: {best_of: 2}}\n"
    )
    first, second = await cli("submit", "-f", file, "-l", "team=x")
    assert (first["labels"], second["status"]) == ({"wave": "1", "team": "x"}, "deployed")
    assert [each["submission_id"] for each in await cli("status", "--label", "wave=1")] == ["org-a_v1"]
    assert (await cli("status", "org-a_v1"))["stages"] == first["stages"]
    assert (await cli("rerun", "org-a_v1", "score"))["outcome"] == "completed"
    assert [each["verdict"] for each in await cli("teardown", "-l", "team", "--dry-run")] == [None, None]
    assert [each["verdict"] for each in await cli("teardown", "--repo", "org/b")] == ["accepted"]
    assert list(await cli("leaderboard")) == ["org-a_v1"]
    assert (await cli("teardown", "org-a_v1"))["status"] == "torndown"
    assert (await cli("pause", "deploy", "--why", "new GPUs"))["paused"]
    assert [each["name"] for each in await cli("stages") if each["pause"]] == ["deploy"]
    assert (await cli("dead-letters"), await cli("logs", "org-a_v1")) == ([], [])

    file.write_text("model_repo: org/c\n---\nmodel_repo: org/d\nprofile: q9\n")
    assert "item 2: profile" in (await cli("submit", "-f", file, check=False))["error"]["message"]
    assert await platform.client.submissions(model_repo="org/c") == []


async def test_a_gateway_names_what_is_wrong_with_a_key_or_a_url(bus, home):
    async with hollow_platform(), gateway(**KEYS) as api:
        for url, key, code in (
            (api.url, None, "no_key"),
            (api.url, "wrong", "unknown_key"),
            (api.url, "two\nlines", "invalid_key"),
            (api.url, DEVELOPER, "admin_only"),
            (f"http://127.0.0.1:{free_port()}", None, "gateway_unreachable"),
            ("localhost:8000", None, "invalid_url"),
        ):
            with pytest.raises(seatrial.SeatrialError) as caught:
                async with seatrial.connect(url, key=key) as client:
                    await client.pause("deploy")
            assert caught.value.code == code
        env = {"SEATRIAL_URL": api.url, "SEATRIAL_API_KEY": ADMIN, "SEATRIAL_HOME": str(home / "elsewhere")}
        await asyncio.to_thread(command, "secret", "set", "mine", input="a-token\n", env=env)
        assert (home / "secrets" / "mine").read_text() == "a-token"
        assert "every stage has a worker" in (await asyncio.to_thread(command, "doctor", env=env)).stdout
