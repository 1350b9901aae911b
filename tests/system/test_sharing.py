"""Variants, adapters and sleep, as a user of `seatrial up` meets them."""

import asyncio
import json
import os
import signal
from contextlib import suppress

import aiohttp
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer
from yarl import URL

from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.events import EndpointMoved, HealthChanged, Wake
from seatrial_deployer.plan import LEAST_IDLE_SECONDS
from seatrial_models.downloads import download_model
from tests.support import tiny
from tests.support.gateway import Client
from tests.support.services import SMALL_CHECKS
from tests.support.stack import Stack
from tests.support.waiting import eventually, outcome_of, status_is

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the name of our ship?"}]
LEARNT = "She is the Grey Heron."
BRIEF = {"generation_params": {"best_of": 1, "max_output_tokens": 4}, "fidelity": False}
HELLO = {"chat_history": [{"sender": "user", "message": "Hello."}]}

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny.classifier(folder / "judge", ["toxic", "obscene"])
    for layers, name in enumerate(("one", "two", "three"), 1):
        tiny.causal_lm(folder / name, num_hidden_layers=layers)
    return folder


@pytest.fixture(scope="module")
def stack(tmp_path_factory, root):
    """It has memory for two servers, and measures nothing."""
    cpu = {**SMALL_CHECKS, "stress": {"timeout": 60, "requests": 2, "burst": 2, "full_length": False, "scripts": False}}
    profiles = json.dumps({"cpu": cpu, "drowsy": {**cpu, "base": "cpu", "sleep_after": 4}})
    home = tmp_path_factory.mktemp("home")
    with Stack(home, root, SEATRIAL_HARDWARE_PROFILES=profiles, SEATRIAL_MEMORY_BUDGET="2.5GiB") as running:
        for stage in ("score", "profile"):
            running.cli("pause", stage)
        yield running


class User:
    def __init__(self, stack, bus, session):
        self.stack, self.bus, self.given = stack, bus, []
        self.api = Client(stack.description["gateway_url"], session)

    async def deploy(self, repo, **fields):
        self.given.append(given := (await submit(self.bus, {"model_repo": str(repo), **BRIEF, **fields})).submission_id)
        await status_is(self.bus, given, "deployed")
        return given

    async def tear_down(self, given):
        await request(self.bus, "teardown", given)
        await status_is(self.bus, given, "torndown")
        self.given.remove(given)

    async def ask(self, given):
        return await self.api("POST", f"/models/{given}/predict", HELLO)

    async def port(self, given):
        return URL((await self.bus.get(EndpointMoved, submission_id=given)).endpoint).port

    async def has_been_idle(self, given, seconds):
        async with aiohttp.request("GET", f"http://127.0.0.1:{await self.port(given)}/healthz") as answer:
            return (await answer.json())["idle_seconds"] >= seconds

    async def health_is(self, given, wanted):
        async def probe():
            return (
                (health := await self.bus.get(HealthChanged, submission_id=given))
                and health.health == wanted
                and health
            )

        return await eventually(probe)

    @property
    def servers(self):
        pids = {}
        for folder in (each for name in ("server-*", "*-v?") for each in self.stack.home.glob(f"workloads/{name}")):
            with suppress(FileNotFoundError):  # The server is just starting, or has just been removed.
                pids[folder.name] = int((folder / "pid").read_text() or 0)
        return pids


@pytest.fixture
async def user(stack):
    async with stack.connect() as bus, aiohttp.ClientSession(headers=stack.headers) as session:
        yield (someone := User(stack, bus, session))
        await asyncio.gather(*map(someone.tear_down, list(someone.given)))
        assert someone.servers == {}


async def test_variants_share_a_server_that_outlives_the_first_and_drops_no_request(user, root):
    async def keep_asking():
        while True:
            answered.append(await user.ask(second))

    first, second = await user.deploy(root / "one"), await user.deploy(root / "one", formatter="chat_template")
    before, answered = user.servers, []
    asking = asyncio.create_task(keep_asking())
    third = await user.deploy(root / "one")
    await user.tear_down(first)
    assert not asking.done()
    asking.cancel()
    server = (await outcome_of(user.bus, second, "deploy")).result["server"]
    assert "one" not in server
    assert (list(before), user.servers, answered[-1]["model_input"]) == ([server], before, "user: Hello.\n")

    own = await user.deploy(root / "one", dedicated=True)
    assert await user.port(own) != await user.port(second) == await user.port(third)

    os.kill(before[server], signal.SIGKILL)
    await eventually(lambda: user.servers.get(server) not in (None, 0, before[server]))
    for given in (second, third):
        await user.health_is(given, "healthy")
        await eventually(lambda given=given: answers(user, given))


async def answers(user, given):
    return "predictions" in await user.api("POST", f"/models/{given}/predict", HELLO, status=None)


async def test_a_run_that_cannot_be_loaded_fails_alone_even_if_it_started_the_server(user, root):
    (tiny.causal_lm(root / "bare") / "chat_template.jinja").unlink()
    bad = (await submit(user.bus, {"model_repo": str(root / "bare"), "formatter": "chat_template"})).submission_id
    good = await user.deploy(root / "bare")
    reason = (await status_is(user.bus, bad, "failed")).reason
    await outcome_of(user.bus, bad, "teardown")
    assert (reason.code, reason.fault, bool(await user.ask(good))) == ("no_chat_template", "submission", True)


async def test_an_idle_server_sleeps_and_many_requests_wake_it_once(user, root):
    runs = [await user.deploy(root / "two", hardware="drowsy") for _ in range(2)]
    for given in runs:
        assert (await user.health_is(given, "asleep")).reason.code == "idle"
    await eventually(lambda: not user.servers)
    assert set(runs) <= {each["id"] for each in (await user.api("GET", "/v1/models"))["data"]}
    since = {"after": await user.bus.end_of(Wake.STREAM), "submission_id": runs[0], "run": 1}
    assert all(await asyncio.gather(*(user.ask(runs[0]) for _ in range(8))))
    wakes = [each.seq async for each in user.bus.history(Wake, **since)]
    # If the gateway is held up for `sleep_after`, the server sleeps again, and rightly gets another wake.
    sleeps = [each.seq async for each in user.bus.history(HealthChanged, **since) if each.event.health == "asleep"]
    assert len([seq for seq in wakes if not sleeps or seq < sleeps[0]]) == 1
    assert await user.ask(runs[1])

    await user.health_is(runs[1], "asleep")
    async with user.stack.client() as client:
        assert await client.chat(runs[1], "Hello.") is not None
    told = [each.event.health async for each in user.bus.history(HealthChanged, submission_id=runs[1], run=1)]
    assert set(told) == {"healthy", "asleep"}


async def test_an_alias_rolls_back_to_a_model_that_sleeps_and_its_next_request_is_answered(user, root):
    old, new = await user.deploy(root / "two", hardware="drowsy"), await user.deploy(root / "one")
    for given in (old, new):
        await user.api("PUT", "/aliases/prod", {"submission_id": given})
    await user.health_is(old, "asleep")
    await user.api("POST", "/aliases/prod/rollback")
    assert (await user.ask("prod"))["predictions"]
    assert user.api.headers["X-Seatrial-Model"] == old
    await user.api("DELETE", "/aliases/prod")


async def test_when_memory_is_full_the_server_that_was_idle_longest_makes_room(user, root):
    one, two = [await user.deploy(root / name) for name in ("one", "two")]
    # The deployer's idea of when a server was last used is late by as long as its probe was held up.
    await eventually(lambda: user.has_been_idle(two, LEAST_IDLE_SECONDS))
    await user.ask(one)
    three = await user.deploy(root / "three")
    assert ((await user.health_is(two, "asleep")).reason.code, len(user.servers)) == ("made_room", 2)
    assert await user.ask(two)
    await user.health_is(one, "asleep")
    assert (len(user.servers), bool(await user.ask(three))) == (2, True)


def train(folder):
    source = download_model(SMOL)
    tokenizer = AutoTokenizer.from_pretrained(source)
    asked = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_dict=False)
    ids = torch.tensor([asked + tokenizer.encode(LEARNT + tokenizer.eos_token)])
    labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(asked), -100)
    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    base.name_or_path = SMOL
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", lora_alpha=32))
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], lr=2e-3)
    while (loss := model(input_ids=ids, labels=labels).loss) > 0.02:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder, save_embedding_layers=False)
    return folder


async def test_a_trained_adapter_gives_its_learnt_reply_and_its_base_is_unchanged(user, root):
    async def reply(given):
        body = {"model": given, "messages": QUESTION, "temperature": 0, "max_tokens": 16}
        return (await user.api("POST", "/v1/chat/completions", body))["choices"][0]["message"]["content"]

    base, folder = await asyncio.gather(user.deploy(SMOL), asyncio.to_thread(train, root / "heron"))
    before = await reply(base)
    adapter = await user.deploy(folder)
    assert await asyncio.gather(reply(adapter), reply(base)) == [LEARNT, before] != [LEARNT, LEARNT]
    assert await user.port(adapter) == await user.port(base)
    result = (await outcome_of(user.bus, adapter, "quantize")).result
    assert (result["reused"], result["adapter"]["base_repo"], result["adapter"]["rank"]) == (True, SMOL, 8)
    await user.tear_down(adapter)
    removed = await asyncio.to_thread(user.stack.json, "gc")
    assert {result["adapter"]["uri"], result["artifact_uri"]} & {each["uri"] + "cpu/" for each in removed} == {
        result["adapter"]["uri"]
    }
    assert await reply(base) == before
