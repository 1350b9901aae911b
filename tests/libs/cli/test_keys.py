"""The platform's key goes to the platform's gateway, and to no other server."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from seatrial_cli.connection import gateway_url, remote_gateway_url
from seatrial_cli.measured_server import measured_server
from seatrial_cli.stack.description import STACK_FILE, Description, S3Access
from seatrial_common.process.probes import serve_http
from tests.support.gateway import ANN, KEYS, ROOT, gateway
from tests.support.platform import hollow_platform
from tests.support.predictors import chat_reply
from tests.support.stack import seatrial


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("SEATRIAL_API_KEY", "platform-key")
    monkeypatch.setenv("SEATRIAL_SERVER_KEY", "server-key")


def describe_stack(home, gateway_url, nats_url="nats://127.0.0.1:1"):
    s3 = S3Access(endpoint="", region="", access_key="", secret_key="", bucket="")
    stack = Description(nats_url=nats_url, gateway_url=gateway_url, jaeger_url="", s3=s3, pids={})
    home.mkdir(exist_ok=True)
    (home / STACK_FILE).write_text(stack.model_dump_json())


async def cli(*arguments, **options):
    return await asyncio.to_thread(seatrial, *arguments, **options)


@pytest.mark.parametrize(
    ("url", "is_gateway"),
    [
        ("https://a.example/seatrial", True),
        (" HTTPS://A.example:443/seatrial/v1/ ", True),
        ("https://a.example/seatrial/models/org-a_v1/predict", True),
        ("http://a.example/seatrial", False),
        ("a.example/seatrial", False),
        ("https://a.example:8443/seatrial", False),
        ("https://a.example.b.example/seatrial", False),
        ("https://a.example@b.example/seatrial", False),
        ("https://b.example\\@a.example/seatrial", False),
        ("https://b.example/https://a.example/seatrial", False),
        ("https://a.example/seatrial-other", False),
        ("https://a.example/seatrial/../other", False),
        ("https://a.example/seatrial/%2e%2e%2fother", False),
        ("https://a.example", False),
        ("https://a.example:port/seatrial", False),
        ("http://127.0.0.1:8000", False),
    ],
)
def test_only_the_named_gateway_gets_the_platforms_key(monkeypatch, home, url, is_gateway):
    describe_stack(home, "http://127.0.0.1:8000")
    monkeypatch.setenv("SEATRIAL_URL", "https://a.example/seatrial/")
    assert measured_server(url, None).key == ("platform-key" if is_gateway else "server-key")
    assert measured_server(url, "option-key").key == "option-key"


def test_without_a_url_only_the_local_stacks_gateway_gets_it(monkeypatch, home):
    monkeypatch.delenv("SEATRIAL_SERVER_KEY")
    assert measured_server("localhost:8000", None).key is None
    describe_stack(home, "http://127.0.0.1:8000")
    own = measured_server("localhost:8000/v1", None)
    assert (own.url, own.key) == ("http://127.0.0.1:8000/v1", "platform-key")
    assert [measured_server(url, None).key for url in ("localhost:8001", "127.0.0.2:8000")] == [None, None]


@asynccontextmanager
async def recording(redirect_to=None):
    """Yields a server's URL, and the Authorization headers that it gets."""
    seen = set()

    async def answer(request):
        seen.add(request.headers.get("Authorization"))
        if redirect_to:
            raise web.HTTPTemporaryRedirect(redirect_to + request.path)
        if request.path == "/v1/completions":
            return web.json_response({"choices": [{"index": 0, "text": "PASS"}]})
        return chat_reply("PASS")

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with serve_http(app, "127.0.0.1", 0) as port:
        yield f"http://127.0.0.1:{port}", seen


async def test_neither_a_redirect_nor_the_rubrics_judge_gets_it(tmp_path):
    (suite := tmp_path / "suite.csv").write_text("prompt,rubric\nHello,It is polite.\n")
    async with recording() as (other, at_other), recording(other) as (own, at_own):
        env = {"SEATRIAL_URL": own, "SEATRIAL_RUBRIC_URL": other, "SEATRIAL_RUBRIC_MODEL": "judge"}
        await cli("evaluate", own, suite, "--model", "m", env=env)
    assert (at_own, at_other) == ({"Bearer platform-key"}, {None})


@pytest.mark.parametrize("command", ["evaluate", "score", "profile"])
async def test_each_command_sends_another_server_its_own_key(tmp_path, command):
    (suite := tmp_path / "suite.csv").write_text("prompt,exact\nHello,PASS\n")
    async with recording() as (other, seen):
        await cli(command, other, *[suite][: command == "evaluate"], "--server-key", "option-key", check=False)
    assert seen == {"Bearer option-key"}


async def test_local_commands_act_as_the_keys_owner(bus, nats_server, home, monkeypatch):
    monkeypatch.setenv("SEATRIAL_API_KEY", KEYS["api_keys"]["ann"])
    async with hollow_platform(), gateway(**KEYS) as api:
        describe_stack(home, api.url, nats_server.url)
        assert (gateway_url(), remote_gateway_url()) == (api.url, None)  # So `gc` and `doctor` still reach the bus.
        first = json.loads((await cli("submit", "org/a", "--json")).stdout)
        second = await api("POST", "/models/submit_blend", {"submissions": [first["submission_id"]]}, ANN)
        assert first["developer_uid"] == "ann"
        await api("PUT", "/aliases/prod", {"submission_id": first["submission_id"], "developer_uid": "ann"}, ROOT)
        moved = await cli("promote", second["submission_id"], "--as", "prod", "--json")
        assert json.loads(moved.stdout)["moved_by"] == "ann"
        (home / STACK_FILE).unlink()
        over_nats = await cli("submit", "org/a", "--json", "--url", nats_server.url)
        assert json.loads(over_nats.stdout)["developer_uid"] == "ann"
        refused = await cli("submit", "org/a", "--key", "a-key-that-nobody-has", "--json", check=False)
        assert json.loads(refused.stdout)["error"]["code"] == "unknown_key"


@pytest.mark.system
async def test_the_harness_sends_the_key_to_the_gateway_and_hides_it_from_its_tasks(tmp_path):
    """A task's own code may call OpenAI with OPENAI_API_KEY, as the harness's `pisa` does."""
    seen = tmp_path / "seen.txt"
    (tmp_path / "questions.jsonl").write_text('{"text": "Wet?"}\n')
    (tmp_path / "spy.py").write_text(
        "import os, pathlib, sys\n"
        "def text(doc):\n"
        "    values = [*os.environ.values(), *sys.argv]\n"
        f"    pathlib.Path({str(seen)!r}).write_text(str(any('platform-key' in each for each in values)))\n"
        "    return doc['text']\n"
    )
    (tmp_path / "weather.yaml").write_text(
        "task: weather\ndataset_path: json\ndataset_kwargs: {data_files: {test: questions.jsonl}}\ntest_split: test\n"
        "output_type: generate_until\ndoc_to_text: !function spy.text\ndoc_to_target: PASS\n"
        "metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]\n"
    )
    (suite := tmp_path / "suite.json").write_text('{"tasks": ["weather"], "include_path": "."}')
    async with recording() as (own, at_own):
        env = {"SEATRIAL_URL": own, "HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}
        await cli("evaluate", own, suite, "--model", "m", env=env)
    assert (at_own, seen.read_text()) == ({"Bearer platform-key"}, "False")
