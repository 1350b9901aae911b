"""Hosted models, with the real gateway, manager and stress checker, and a stand-in for the provider."""

import asyncio
import io
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anthropic
import openai
import pytest
from aiohttp import web
from rich.console import Console

import seatrial
from seatrial_cli.report import report
from seatrial_common.contract.events import HealthChanged, Outcome
from seatrial_common.queries.server_tokens import token_seed
from seatrial_common.settings import WorkerSettings
from seatrial_common.stages.run import Run
from seatrial_gateway.hosted import providers as accounts
from seatrial_profiler.app import lifespan as profiler
from seatrial_profiler.settings import ProfilerSettings
from seatrial_scorer.app import lifespan as scorer
from seatrial_scorer.judges.deployed import open_guard
from seatrial_scorer.settings import ScorerSettings
from seatrial_stress_checker.app import lifespan as stress_checker
from seatrial_stress_checker.settings import StressSettings
from tests.support.gateway import ANN, BO, HELLO, KEYS, ROOT, bearer, gateway
from tests.support.judges import guard
from tests.support.leaks import all_events
from tests.support.predictors import chat_reply
from tests.support.providers import PROVIDER_KEY, event, provider, refusal, stream
from tests.support.services import QUICK, SMALL_CHECKS, running
from tests.support.waiting import eventually, outcome_of, status_is

CHAT = "/v1/chat/completions"
HI = [{"role": "user", "content": "Hi"}]
ROOT_KEY = KEYS["admin_keys"]["root"]


@pytest.fixture
async def far():
    async with provider() as stand_in:
        yield stand_in


@asynccontextmanager
async def platform(bus, **settings):
    async def host(headers=ROOT, wanted="deployed", **fields):
        body = {"provider": "far", "model": "big", **fields}
        given = (await api("POST", "/models/submit", body, headers))["submission_id"]
        return (await status_is(bus, given, wanted)).reason if wanted == "failed" else await served(given)

    async def served(name):
        async def is_listed():
            return name in {card["id"] for card in (await api("GET", "/v1/models", headers=ROOT))["data"]}

        await status_is(bus, name, "deployed")
        await eventually(is_listed)
        return name

    async def ask(name, headers=ROOT, status=200, **fields):
        return await api("POST", CHAT, {"model": name, "messages": HI, **fields}, headers, status)

    async def offer(status=200, **providers):
        return await api("PUT", "/policy", {"providers": providers}, ROOT, status)

    checker = running(stress_checker, StressSettings(**QUICK, max_attempts=2), announce=False)
    async with gateway(**KEYS, **settings) as api, checker:
        yield SimpleNamespace(api=api, host=host, ask=ask, offer=offer)


@pytest.fixture
async def it(managed, far):
    async with platform(managed) as whole:
        await whole.offer(far=far.entry(developers=["ann"]))
        yield whole


async def ask_locally(number, body):
    return chat_reply("Hello from here.")


async def test_it_skips_the_stages_of_weights_and_answers_every_clients_route(it, far, bus):
    name = await it.host(system_prompt="Be brief.", generation_params={"temperature": 0.5})
    assert name == "far-big_v1"
    for stage in ("quantize", "fidelity", "deploy", "profile"):
        assert (await outcome_of(bus, name, stage)).reason.code == "hosted"
    assert [body["max_tokens"] for body in far.bodies] == [32] * 3
    assert (await it.api("GET", f"/v1/models/{name}", headers=ROOT))["max_model_len"] == 4000

    private = {"user": "carol", "metadata": {"ticket": "7"}, "no_cache": True, "top_k": -1}
    caller = ROOT | {"X-Seatrial-User": "carol", "Cookie": "a=b", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    answer = await it.ask(name, caller, **private)
    assert (answer["model"], answer["choices"][0]["message"]["content"]) == (name, far.text)
    system = {"role": "system", "content": "Be brief."}
    assert far.bodies[-1] == {"model": "big", "messages": [system, *HI], "temperature": 0.5}
    plumbing = {"Host", "Accept", "Accept-Encoding", "User-Agent", "Content-Length", "Content-Type"}
    assert far.headers[-1].keys() - plumbing == {"Authorization", "X-Seatrial-Hops"}
    await it.ask(name, messages=[own := {"role": "developer", "content": "Be long."}, *HI], temperature=0)
    assert far.bodies[-1] == {"model": "big", "messages": [own, *HI], "temperature": 0}

    assert (await it.api("POST", f"/models/{name}/predict", HELLO, ROOT))["predictions"] == [far.text]
    assert far.bodies[-1]["messages"][0] == system
    async with openai.AsyncOpenAI(base_url=f"{it.api.url}/v1", api_key=ROOT_KEY) as client:
        chunks = [each async for each in await client.chat.completions.create(model=name, messages=HI, stream=True)]
        assert {each.model for each in chunks} == {name}
        assert "".join(each.choices[0].delta.content or "" for each in chunks) == far.text
        response = await client.responses.create(model=name, input="Hi", reasoning={"effort": "low"})
        assert (response.output_text, far.bodies[-1]["reasoning_effort"]) == (far.text, "low")
    async with anthropic.AsyncAnthropic(base_url=it.api.url, api_key=ROOT_KEY) as client:
        async with client.messages.stream(model=name, messages=HI, max_tokens=9, thinking={"type": "disabled"}) as said:
            message = await said.get_final_message()
        assert (message.content[0].text, message.usage.input_tokens, message.usage.output_tokens) == (far.text, 10, 5)
        sent = len(far.bodies)
        with pytest.raises(anthropic.BadRequestError, match="cannot count a prompt's tokens"):
            await client.messages.count_tokens(model=name, messages=HI)
        assert len(far.bodies) == sent
    refused = await it.api("POST", "/v1/completions", {"model": name, "prompt": "Hi"}, ROOT, 400)
    assert refused["code"] == "unsupported_route"
    assert "supplied: top_k" in (await it.ask(name, status=400, top_k=5))["message"]

    await it.host(system_prompt="Be kind.")
    duel = await it.api("POST", "/arena", HELLO, ROOT)
    assert (duel["a"], duel["b"]) == (far.text, far.text)


async def test_the_check_names_what_is_wrong_and_waits_out_a_429(it, far, bus):
    unknown = await it.host(model="absent", wanted="failed")
    assert (unknown.fault, "`absent` does not exist" in unknown.message) == ("submission", True)
    assert "supplied: top_k" in (await it.host(generation_params={"top_k": 5}, wanted="failed")).message
    far.planned = [refusal(429, "Slow down.", **{"Retry-After": "0"})]
    name = await it.host(model="thinker")
    assert (await bus.get(Outcome, stage="stress-check", submission_id=name, run=1)).result["serving"]["reasons"]
    assert (await it.api("POST", f"/models/{name}/predict", HELLO, ROOT))["predictions"] == [far.text]
    far.key = "another"
    assert (await it.host(wanted="failed")).code == "provider_refused"
    assert PROVIDER_KEY not in await all_events(bus)


async def test_it_is_scored_and_evaluated_and_profiled_only_on_request(it, far, bus, store, tmp_path):
    (suite := tmp_path / "greets.csv").write_text("prompt,contains\nHi,afar\nHey,nearby\n")
    small = {**QUICK, "hardware_profiles": {"cpu": SMALL_CHECKS}}
    async with (
        guard() as (judge, _),
        running(scorer, ScorerSettings(**small, judge_url=judge, suites={"greets": str(suite)}), announce=False),
        running(profiler, ProfilerSettings(**small), announce=False),
        seatrial.connect(it.api.url, key=ROOT_KEY) as client,
    ):
        await it.api("PUT", "/policy", {"suites": {"greets": str(suite)}, "providers": {"far": far.entry()}}, ROOT)
        name = await client.submit(provider="far", model="big", suites=["greets"])
        await status_is(bus, name, "deployed")
        stages = (await client.wait_for_report(name)).stages
        assert (stages["score"].result["samples"], stages["score"].result["failed"]) == (3, 0)
        assert stages["evaluate"].result["suites"]["greets"]["marks"] == "10"
        assert stages["profile"].outcome == "skipped"
        far.bodies.clear()
        far.usage = {"prompt_tokens": 64, "completion_tokens": 3, "total_tokens": 67}
        profile = (await client.wait_for_rerun(await client.rerun(name, "profile"))).result
        assert [step["errors"] for step in profile["latencies"]] == [0, 0]
        assert (profile["cost_per_thousand_requests"], len(far.bodies) < 20) == (pytest.approx(70), True)
        Console(file=(shown := io.StringIO()), width=200).print(report(await client.report(name)))
        assert "At the provider's prices" in shown.getvalue()
        again = await client.submit(provider="far", model="big")
        assert (await outcome_of(bus, again, "score")).reason.code == "same_result"


async def test_a_hosted_guards_owner_does_not_pay_for_its_verdicts(it, far, bus):
    far.text = "safe"
    settings = ScorerSettings(judge_submission=(name := await it.host(ANN)))
    scored = await Run.of(bus, settings, await status_is(bus, name, "deployed"), "score")
    async with open_guard(scored, settings):  # It judges a greeting.
        spent = {key["name"]: key["cost_this_month"] for key in await it.api("GET", "/keys", None, ROOT)}
    assert (len(far.bodies), spent["ann"]) == (4, pytest.approx(0.06))


async def test_the_key_goes_only_to_the_url_that_it_was_given_for(it, far, bus, capfd):
    @seatrial.stage("outside", after="deployed")
    async def outside(run):
        async with run.client.post(CHAT, json={"messages": HI}) as answer:
            return {"said": await answer.json(), "knows": repr(vars(run))}

    async with provider() as other, running([outside], WorkerSettings(**QUICK), announce=False):
        far.text = f"My key is {PROVIDER_KEY}."
        name = await it.host()
        result = (await outcome_of(bus, name, "outside")).result
        assert result["said"]["choices"][0]["message"]["content"] == "My key is ***."
        await it.api("POST", f"/hosted/{name}/1{CHAT}", {"messages": HI}, ROOT, 401)
        old = await token_seed(bus)
        await bus.js.purge_stream(old.STREAM)  # This is how an operator replaces every token.
        for seed, status in ((old, 401), (await token_seed(bus), 200)):
            await it.api("GET", f"/hosted/{name}/1/healthz", None, bearer(seed.token_for_hosted(name, 1)), status)

        far.planned = [web.Response(status=307, headers={"Location": f"{other.url}/chat/completions"})]
        far.planned += [refusal(status, f"Bad {PROVIDER_KEY}!", PROVIDER_KEY) for status in (400, 401, 500)]
        said = [await it.ask(name, status=status) for status in (502, 400, 502, 502)]
        shown = await it.api("GET", "/policy", headers=ROOT)
        assert (await it.api("PUT", "/policy", shown, ROOT))["changes"] == []
        assert "url has changed" in (await it.offer(400, far={"url": other.url}))["message"]
        assert other.bodies == []
    history = await it.api("GET", "/policy/history", headers=ROOT)
    assert PROVIDER_KEY not in json.dumps([said, shown, history]) + await all_events(bus) + "".join(capfd.readouterr())

    far.key = "sk-rotated-0123456789"
    await it.offer(far=far.entry())
    await it.ask(name)
    await it.offer(far={"url": far.url, "secret": "far-key"})
    assert (await it.ask(name, status=503))["code"] == "provider_key_missing"
    await it.api("PUT", "/secrets/far-key", {"token": far.key}, ROOT)
    await it.ask(name)
    as_hub_token = {"model_repo": "a/b", "hf_token_secret": "far-key"}
    assert "a provider's key" in (await it.api("POST", "/models/submit", as_hub_token, ROOT, 400))["message"]


async def test_only_listed_developers_use_it_by_any_way_and_only_while_they_are_listed(it, far, model):
    api = it.api
    wanted = {"provider": "far", "model": "big"}
    assert (await api("POST", "/models/submit", wanted, BO, 403))["code"] == "provider_not_allowed"
    assert [list(await api("GET", "/providers", headers=each)) for each in (ANN, BO)] == [["far"], []]
    name = await it.host(ANN, visibility="team")
    local, _ = await model("a/local", ask_locally, developer_uid="ann")
    broken, _ = await model("a/broken", lambda *_: asyncio.sleep(0, web.Response(status=500)))
    await api("POST", "/models/submit_blend", {"submissions": [name, local]}, BO, 403)
    blend = (await api("POST", "/models/submit_blend", {"submissions": [name, local]}, ANN))["submission_id"]
    await api("PUT", "/aliases/prod", {"submission_id": name}, ROOT)
    await api("PUT", "/aliases/backed", {"submission_id": broken, "fallbacks": [name]}, ROOT)
    for submission_id in (name, local):
        await api("PUT", "/aliases/hers", {"submission_id": submission_id, "developer_uid": "ann"}, ROOT)
    app = bearer((await api("POST", "/keys", {"name": "app", "role": "app", "models": ["prod", blend]}, ROOT))["key"])
    for each in (name, "prod", "backed"):
        await it.ask(each, ANN)

    await it.offer(far=far.entry())
    sent = len(far.bodies)
    for developer in (ANN, BO):
        for each in (name, "prod"):
            assert (await it.ask(each, developer, 403))["code"] == "provider_not_allowed"
        await it.ask("backed", developer, 502)
        assert not {name, "prod"} & {card["id"] for card in (await api("GET", "/v1/models", headers=developer))["data"]}
    for caller in (ANN, BO, app) * 4:
        await it.ask(blend, caller)
    await api("POST", f"/models/{name}/rerun?stage=score", None, ANN, 403)
    await api("PUT", "/aliases/hers", {"submission_id": name}, ANN, 403)
    await api("PUT", "/aliases/hers", {"fallbacks": [name]}, ANN, 403)
    await api("POST", "/aliases/hers/rollback", None, ANN, 403)
    assert len(far.bodies) == sent
    await it.ask("prod", app)


async def test_it_is_a_fallback_only_by_its_id_and_a_429_is_respected(it, far, model, monkeypatch):
    api = it.api
    name = await it.host()
    broken, _ = await model("a/broken", lambda *_: asyncio.sleep(0, web.Response(status=500)))
    local, _ = await model("a/local", ask_locally)
    await api("PUT", "/aliases/prod", {"submission_id": name}, ROOT)
    moved = await api("PUT", "/aliases/prod", {"submission_id": broken}, ROOT)
    assert "only if `fallbacks` lists its id" in moved["barred"][name]
    await api("PUT", "/aliases/trial", {"submission_id": broken}, ROOT)
    await api("PUT", "/aliases/trial", {"submission_id": name, "canary": [1]}, ROOT)
    monkeypatch.setattr("seatrial_gateway.mesh.targets._is_in_canary", lambda *_: False)
    for alias in ("prod", "trial"):
        await it.ask(alias, status=502)
    assert len(far.bodies) == 3
    await api("PUT", "/aliases/prod", {"fallbacks": [name]}, ROOT)
    assert (await it.ask("prod"))["choices"][0]["message"]["content"] == far.text

    clock = SimpleNamespace(monotonic=lambda: 1000)
    monkeypatch.setattr(accounts, "time", clock)
    await api("PUT", "/aliases/prod", {"submission_id": name, "fallbacks": [local]}, ROOT)
    far.planned = [refusal(429, "Slow down.", **{"Retry-After": "20"})]
    for _ in range(6):
        assert ((await it.ask(name, status=429))["code"], api.headers["Retry-After"]) == ("provider_rate_limited", "20")
    assert (await it.ask("prod"))["choices"][0]["message"]["content"] == "Hello from here."
    assert len(far.bodies) == 5
    clock.monotonic = lambda: 1020
    assert (await it.ask("prod"))["choices"][0]["message"]["content"] == far.text


async def test_its_tokens_are_priced_in_usage_and_against_a_budget_at_once(managed, far):
    async with platform(managed, providers={"far": far.entry()}) as it:
        name = await it.host()
        limits = {"name": "app", "role": "app", "models": [name], "monthly_cost": 0.05}
        app = bearer((await it.api("POST", "/keys", limits, ROOT))["key"])
        answers = await asyncio.gather(*(it.ask(name, app, None) for _ in range(8)))
        assert sorted(each.get("code", "") for each in answers) == [""] * 3 + ["budget_spent"] * 5
        shown = await it.api("GET", "/policy", headers=ROOT)
        assert (shown["overridden"], shown["providers"]["far"]["url"]) == ({"providers": "SEATRIAL_PROVIDERS"}, far.url)
        assert (await it.api("PUT", "/policy", shown, ROOT))["changes"] == []
    async with gateway(**KEYS) as api:
        rows = (await api("GET", "/usage?by=caller", headers=ROOT))["rows"]
        assert {row["caller"]: row["cost"] for row in rows} == pytest.approx({"root": 0.06, "app": 0.06})
        assert (await api("POST", CHAT, {"model": name, "messages": HI}, ROOT, 503))["code"] == "provider_removed"
        health = await eventually(lambda: managed.get(HealthChanged, submission_id=name, run=1))
        assert (health.health, health.reason.code) == ("unhealthy", "provider_removed")
    assert PROVIDER_KEY not in await all_events(managed)


async def test_the_provider_may_be_this_gateway_and_a_loop_is_cut(it, model):
    local, _ = await model("a/local", ask_locally)
    await it.api("PUT", "/aliases/prod", {"submission_id": local}, ROOT)
    await it.offer(far={"url": f"{it.api.url}/v1", "api_key": ROOT_KEY})
    name = await it.host(model="prod")
    assert (await it.ask(name))["choices"][0]["message"]["content"] == "Hello from here."
    await it.api("PUT", "/aliases/prod", {"submission_id": name}, ROOT)
    assert (await it.ask("prod", status=400))["code"] == "provider_loop"


async def test_a_stream_is_read_in_the_forms_that_providers_send(it, far):
    async def streamed():
        body = {"model": name, "messages": HI, "stream": True, "stream_options": {"include_usage": True}}
        async with it.api.session.post(it.api.url + CHAT, json=body, headers=ROOT) as answer:
            return answer.status, [line.removeprefix("data: ") for line in (await answer.text()).splitlines() if line]

    name = await it.host()
    words = event(choices=[{"index": 0, "delta": {"content": "Twelve bytes"}}])
    ending = event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    far.planned = [refusal(400, "Unknown parameter: stream_options"), stream(": busy\n\n", words, ending)]
    status, events = await streamed()
    assert (status, len(events), events[-1], "stream_options" in far.bodies[-1]) == (200, 4, "[DONE]", False)
    assert json.loads(events[-2])["usage"]["completion_tokens"] == 3
    far.planned = [stream(event(error={"message": "Overloaded."})), stream(words)]
    assert (await streamed())[0] == 502
    assert json.loads((await streamed())[1][-1])["error"]["code"] == "bad_reply"
