import asyncio
import random
from collections import Counter
from types import SimpleNamespace

import openai
import pytest
from aiohttp import web

from seatrial_common.commands.submissions import request, submit
from seatrial_common.contract.events import EndpointMoved, Reason, Wake
from seatrial_common.queries.health import publish_health
from seatrial_gateway.mesh import upstream
from tests.support.gateway import HELLO, OPERATOR_KEY, deploy, gateway
from tests.support.predictors import reply, scripted
from tests.support.services import end_stage
from tests.support.serving import serving
from tests.support.waiting import events, eventually, status_is


async def hang(*_):
    await asyncio.Future()


async def says(api, given, wanted):
    async def probe():
        answer = await api("POST", f"/models/{given}/predict", HELLO, status=None)
        return wanted in (answer.get("predictions", [None])[0], answer.get("code"))

    await eventually(probe, 30)


async def test_routes_follow_statuses_and_endpoints_also_across_a_restart_of_nats(api, managed, model, nats_server):
    async def moved(*_):
        return reply("moved")

    given, bodies = await model("a/a")
    assert (await api("POST", f"/models/{given}/chat", HELLO)) == {
        "model_input": "",
        "reward_input": None,
        "model_output": "a/a",
        "model_name": given,
        "feedback_id": api.headers["X-Seatrial-Feedback-Id"],
    }
    assert bodies == [{**HELLO, "submission_id": given}]
    await nats_server.stop()
    await says(api, given, "a/a")
    await nats_server.start()
    async with scripted(moved) as (endpoint, _), gateway() as late:
        await says(late, given, "a/a")
        event = EndpointMoved(submission_id=given, run=1, endpoint=endpoint)
        await managed.update(EndpointMoved, lambda last: None if last == event else event, **vars(event))
        await says(api, given, "moved")
        await request(managed, "deactivate", given)
        await says(late, given, "not_deployed")


@pytest.mark.parametrize(
    ("answer", "status", "code"),
    [
        (lambda: web.Response(text="<html>"), 502, "bad_reply"),
        (lambda: web.json_response({"predictions": []}), 502, "bad_reply"),
        (lambda: web.Response(status=302, headers={"Location": "/predict"}), 502, "bad_reply"),
        (lambda: web.json_response({"error": {"code": "x", "message": "y"}}, status=500), 502, "model_failed"),
        (
            lambda: web.json_response({"error": {"code": "invalid_request", "message": "y"}}, status=400),
            400,
            "invalid_request",
        ),
    ],
)
async def test_what_goes_wrong_upstream_is_named(api, model, answer, status, code):
    given, _ = await model("a/a", lambda *_: asyncio.sleep(0, answer()))
    assert (await api("POST", f"/models/{given}/predict", HELLO, status=status))["code"] == code


async def test_a_model_that_hangs_uses_up_only_its_own_budget(managed, model):
    (stuck, bodies), (fine, _) = await model("a/a", hang), await model("b/b")
    async with gateway(mesh_connections=150) as api:
        held = [asyncio.create_task(api("POST", f"/models/{stuck}/predict", HELLO)) for _ in range(150)]
        await eventually(lambda: len(bodies) == 150)
        assert (await api("POST", f"/models/{stuck}/predict", HELLO, status=503))["code"] == "overloaded"
        await api("POST", f"/models/{fine}/predict", HELLO)
        for task in held:
            task.cancel()
        await asyncio.gather(*held, return_exceptions=True)


async def test_the_breaker_opens_after_five_timeouts_and_closes_after_a_trial(api, model, monkeypatch):
    async def ask(memory, status):
        return await api("POST", f"/models/{given}/predict", {**HELLO, "memory": memory}, status=status)

    monkeypatch.setattr(upstream, "time", clock := SimpleNamespace(monotonic=lambda: 1000))
    given, bodies = await model(
        "a/a", lambda _, body: hang() if body["memory"] == "hang" else asyncio.sleep(0, reply()), hardware="gpu"
    )
    await asyncio.gather(*(ask("hang", 504) for _ in range(5)))
    monkeypatch.setattr(upstream.Upstream, "_seconds_for", lambda *_: 60)  # A stall could outlast the short timeout.
    assert (await ask("refused", 503))["code"] == "circuit_open"
    clock.monotonic = lambda: 1000 + upstream._OPEN_SECONDS
    for memory in ("trial", "later"):
        assert (await ask(memory, 200))["predictions"] == ["Hello."]
    assert [body["memory"] for body in bodies if body["memory"] != "hang"] == ["trial", "later"]


async def test_a_request_that_is_refused_or_withdrawn_does_not_use_up_the_trial(api, model, monkeypatch):
    async def answer(number, body):
        if body.get("memory") == "withdrawn":
            await hang()
        status = 500 if number <= 5 else 400 if body.get("memory") else 200
        return reply() if status == 200 else web.json_response({"error": {"code": "c", "message": ""}}, status=status)

    async def gets_through(memory):
        await api("POST", f"/models/{given}/predict", {**HELLO, "memory": memory}, status=None)
        return api.status != 503

    given, bodies = await model("a/a", answer)
    monkeypatch.setattr(upstream, "_OPEN_SECONDS", 0)
    for _ in range(5):
        await api("POST", f"/models/{given}/predict", HELLO, status=502)
    monkeypatch.setattr(upstream, "_OPEN_SECONDS", 3600)
    assert [await gets_through("refused") for _ in range(3)] == [True] * 3
    withdrawn = asyncio.create_task(gets_through("withdrawn"))
    await eventually(lambda: len(bodies) == 9)
    assert not await gets_through("refused"), "the others wait for a trial"
    withdrawn.cancel()
    await says(api, given, "Hello.")


async def test_nothing_that_a_client_sends_opens_the_breaker(api, managed, models, monkeypatch):
    async with serving(models / "tiny", submission_id="a-a_v1") as (endpoint, predictor):
        generate = predictor.generate

        async def allergic(prompt, *arguments):
            assert "crash" not in prompt.text
            await (hang() if "hang" in prompt.text else asyncio.sleep(0))
            return await generate(prompt, *arguments)

        monkeypatch.setattr(predictor, "generate", allergic)
        good = {"model": await deploy(managed, "a/a", endpoint), "prompt": "Hi", "max_tokens": 1}
        async with gateway(hardware_profiles={"cpu": {"mesh_timeout": 3}}) as hasty:
            for ask, path, prompt, status in ((api, "/", "Hi", 200), (api, "", "crash", 502), (hasty, "", "hang", 504)):
                asked = {**good, "prompt": prompt}
                await asyncio.gather(*(ask("POST", f"/v1/completions{path}", asked, status=status) for _ in range(6)))
                await ask("POST", "/v1/completions", good)


async def test_a_blend_is_unhealthy_and_not_offered_while_it_has_no_member(api, managed, model):
    async def stands(health, *offered):
        listed = {each["id"] for each in (await api("GET", "/v1/models"))["data"]}
        return ((await api("GET", f"/models/{blend}"))["health"], listed) == (health, set(offered))

    (a, _), (b, _) = await model("a/a"), await model("b/b")
    blend = (await submit(managed, {"members": [a, b]})).submission_id
    await request(managed, "deactivate", a)
    await eventually(lambda: stands("healthy", b, blend))
    await publish_health(managed, b, 1, "unhealthy")
    await eventually(lambda: stands("unhealthy"))
    await api("GET", f"/v1/models/{blend}", status=404)
    await publish_health(managed, b, 1, "healthy")
    await eventually(lambda: stands("healthy", b, blend))
    await request(managed, "deactivate", b)
    await eventually(lambda: stands("unhealthy"))
    assert (await api("GET", f"/models/{blend}"))["health_reason"]["code"] == "no_member"


async def test_an_unreadable_record_costs_only_its_own_route(api, managed, model):
    (broken, _), (fine, _) = await model("a/a"), await model("b/b")
    for subject in (f"submission.endpoint.{broken}.1", f"submission.rating.{broken}"):
        await managed.js.publish(subject, b"junk")
    later, _ = await model("c/c")
    await says(api, later, "c/c")
    async with gateway() as restarted:
        await says(restarted, fine, "b/b")


async def test_a_blend_draws_by_weight_overrides_and_passes_over_what_is_away(api, managed, model):
    (a, to_a), (b, to_b), down = await model("a/a"), await model("b/b"), await deploy(managed, "c/c")
    override = {"top_k": 5, a: {"generation_params": {"temperature": 0.5}}}
    asked = {
        "submissions": [{"submission_id": a, "weight": 3}, b, down],
        "model_name": "Our Mix!",
        "override": override,
    }
    blend, second = [(await api("POST", "/models/submit_blend", asked))["submission_id"] for _ in range(2)]
    assert (blend[:-10], second[:-10]) == ("blend_our-mix_", "blend_our-mix-2_")

    random.seed(0)
    body = {**HELLO, "generation_params": {"best_of": 2}}
    drawn = Counter([(await api("POST", f"/models/{blend}/chat", body))["model_name"] for _ in range(200)])
    assert (drawn[a], drawn[down]) == (pytest.approx(150, abs=30), 0)
    assert to_a[0]["generation_params"] == {"top_k": 5, "temperature": 0.5, "best_of": 2}
    assert to_b[0]["generation_params"] == {"top_k": 5, "best_of": 2}

    await api("POST", f"/models/{a}/deactivate")
    assert {(await api("POST", f"/models/{blend}/chat", HELLO))["model_name"] for _ in range(20)} == {b}
    refusal = await api("POST", "/models/submit_blend", {"submissions": [a, blend, "none_v1"]}, status=400)
    assert all(words in refusal["message"] for words in ("is inactive", "is a blend", "is not a submission"))

    await api("POST", f"/models/{blend}/deactivate")
    await status_is(managed, blend, "torndown")
    assert await api("POST", f"/models/{blend}/redeploy") == {"submission_id": blend, "status": "deployed", "run": 2}
    assert (await submit(managed, {"members": [b]})).verdict == "accepted"


@pytest.mark.parametrize("rules", [{"require_score": True, "score_floor": 0.5}])
async def test_with_require_score_traffic_waits_for_a_pass(api, managed, model):
    given, bodies = await model("a/a")
    await says(api, given, "awaiting_score")
    assert (bodies, (await api("GET", "/v1/models"))["data"]) == ([], [])
    result = {
        "family_friendly_score": 0.9,
        "family_friendly_standard_error": 0,
        "samples": 1,
        "failed": 0,
        "judge": "j",
    }
    await end_stage(managed, given, "score", result=result)
    await says(api, given, "a/a")
    assert (await api("GET", "/leaderboard"))[given]["family_friendly_score"] == 0.9


async def test_the_official_client_reaches_a_real_predictor(api, managed, models):
    async with (
        serving(models / "tiny", submission_id="a-a_v1") as (endpoint, _),
        openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key=OPERATOR_KEY, max_retries=0) as client,
    ):
        given = await deploy(managed, "a/a", endpoint)
        await client.models.retrieve(given)  # The gateway lists routes in the order in which it made them.
        blend = (
            await submit(
                managed, {"members": [{"submission_id": given, "generation_params": {"max_output_tokens": 9}}]}
            )
        ).submission_id
        options = {
            "model": blend,
            "messages": [{"role": "user", "content": "Hi"}],
            "seed": 1,
            "extra_body": {"ignore_eos": True},
        }
        whole = await client.chat.completions.create(**options)
        chunks = [each async for each in await client.chat.completions.create(**options, stream=True)]
        parts = [each.choices[0].delta.content for each in chunks]
        assert {each.model for each in chunks} == {blend}
        assert ("".join(parts), whole.usage.completion_tokens, whole.model) == (
            whole.choices[0].message.content,
            9,
            blend,
        )
        assert [each.id async for each in client.models.list()] == [given, blend]
        with pytest.raises(openai.NotFoundError):
            await client.chat.completions.create(**{**options, "model": "none_v1"})


async def test_a_request_is_held_while_its_model_wakes_and_only_within_the_timeout(api, managed, model):
    idle = Reason(code="idle", message="It had no request.")
    slow, _ = await model("a/slow", hardware="gpu")
    await publish_health(managed, slow, 1, "asleep", idle)
    await says(api, slow, "waking")

    given, _ = await model("a/a")
    await publish_health(managed, given, 1, "asleep", idle)
    await model("a/later")  # The gateway reads in order, so it has heard of the sleep once it knows this one.
    await says(api, "a-later_v1", "a/later")
    held = asyncio.gather(*(api("POST", f"/models/{given}/predict", HELLO) for _ in range(3)))
    await eventually(lambda: managed.get(Wake, submission_id=given))
    await publish_health(managed, given, 1, "healthy")
    assert [each["predictions"] for each in await held] == [["a/a"]] * 3
    assert [each.submission_id for each in await events(managed, Wake)] == [slow, given]


async def test_a_request_that_is_cut_off_by_sleep_wakes_the_model_and_is_answered(api, managed, model):
    async def stop_under_the_first(number, _body):
        if number == 1:
            await stopping.wait()
            raise asyncio.CancelledError  # This closes the connection.
        return reply("woken")

    stopping = asyncio.Event()
    given, bodies = await model("a/a", stop_under_the_first)
    await model("a/earlier")
    await says(api, "a-earlier_v1", "a/earlier")
    asking = asyncio.create_task(api("POST", f"/models/{given}/predict", HELLO))
    await eventually(lambda: bodies)
    await publish_health(managed, given, 1, "asleep", Reason(code="idle", message="It had no request."))
    await model("a/later")  # The gateway reads in order, so it has heard of the sleep once it knows this one.
    await says(api, "a-later_v1", "a/later")
    stopping.set()
    await eventually(lambda: managed.get(Wake, submission_id=given))
    await publish_health(managed, given, 1, "healthy")
    assert (await asking)["predictions"] == ["woken"]
