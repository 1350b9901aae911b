"""Runs on one server share its weights, and nothing else."""

import asyncio
import gc
import tempfile
import weakref
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest

from seatrial_common.contract.predict import variant_uri
from seatrial_common.process.probes import serve_http
from seatrial_predictor import variants
from seatrial_predictor.assembly import open_model
from seatrial_predictor.compute import ComputeThread
from seatrial_predictor.engines.port import Tenant
from seatrial_predictor.server import Server
from tests.support.adapters import save_adapter, stored
from tests.support.serving import configured, opened, sample
from tests.support.waiting import eventually

HELLO = {"chat_history": [{"sender": "user", "message": "Hello."}], "ignore_eos": True}
ENDLESS = {"max_tokens": 1500, "n": 4, "ignore_eos": True, "prompt": "Hi", "stream": True}


@pytest.fixture
async def server(models, store, tmp_path, monkeypatch):
    def attach(name, **config):
        record = configured(models / "tiny", submission_id=f"{name}_v1", **config)
        store.put(variant_uri(prefix, name), record.model_dump_json().encode())

    async def ask(name, **body):
        answer = await http.post(f"/runs/{name}/predict", json=HELLO | body)
        return answer.status, await answer.json()

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    store.ensure_bucket(prefix := store.uri("servers/a/"))
    shared = Server(config := configured(models / "tiny", variants=prefix))
    with ComputeThread() as compute:
        async with (
            open_model(models / "tiny", config, compute) as model,
            serve_http(shared.app(), "127.0.0.1", 0) as port,
            aiohttp.ClientSession(f"http://127.0.0.1:{port}") as http,
        ):
            runs = shared.share(model)
            detach = lambda name: store.delete(variant_uri(prefix, name))  # noqa: E731
            yield SimpleNamespace(attach=attach, detach=detach, ask=ask, http=http, runs=runs, scratch=scratch)


async def test_each_has_its_own_format_parameters_runners_up_and_figures(server):
    server.attach("a", generation_params={"best_of": 8, "max_output_tokens": 3}, max_cached_responses=4)
    server.attach("b", generation_params={"best_of": 1, "max_output_tokens": 5}, formatter="chat_template")
    answers = [(await server.ask(name))[1] for name in "aba"]
    assert [each["usage"]["completion_tokens"] for each in answers] == [24, 5, 0]
    assert [each["model_input"][:5] for each in answers] == ["Bot's", "user:", "Bot's"]
    for name, count in (("a", 2), ("b", 1)):
        figures = await (await server.http.get(f"/runs/{name}/metrics")).text()
        assert f'seatrial_predict_requests_total{{status="200"}} {count}.0' in figures
        assert (await (await server.http.get(f"/runs/{name}/healthz")).json())["submission_id"] == f"{name}_v1"
    assert (await server.ask("b", submission_id="a_v1"))[0] == 404
    assert (await (await server.http.get("/healthz")).json())["submission_id"] is None
    assert not (await server.http.get("/v1/models")).ok


async def test_each_has_its_own_system_prompt_for_requests_that_have_none(server):
    async def prompt_tokens(name, *system):
        messages = [*system, {"role": "user", "content": "Hello."}]
        answer = await server.http.post(
            f"/runs/{name}/v1/chat/completions", json={"messages": messages, "max_tokens": 0}
        )
        return (await answer.json())["usage"]["prompt_tokens"]

    brief = {"generation_params": {"best_of": 1, "max_output_tokens": 1}}
    server.attach("a", system_prompt="Route {every} ticket.", **brief)
    server.attach("b", **brief)
    server.attach("c", system_prompt="Route every ticket. " * 1600)
    asked = [await server.ask("a"), await server.ask("a", prompt="Be kind."), await server.ask("b")]
    assert ["Route {every} ticket." in answer["model_input"] for _, answer in asked] == [True, False, False]
    same = {"role": "system", "content": "Route {every} ticket."}
    assert await prompt_tokens("a") == await prompt_tokens("b", same) > await prompt_tokens("b")
    for own in ({"role": "system", "content": "Hi."}, {"role": "developer", "content": "Hi."}):
        assert await prompt_tokens("a", own) == await prompt_tokens("b", own)
    assert (await server.ask("c"))[1]["failure"]["code"] == "system_prompt_too_long"


async def test_a_bad_adapter_fails_only_its_own_run(server, models, store, tmp_path):
    save_adapter(tmp_path / "adapter", models / "tiny")
    store.put((uri := stored(tmp_path / "adapter", store.uri("adapter/"))) + "adapter_model.safetensors", b"junk")
    server.attach("a", adapter=uri)
    server.attach("b")
    assert ((await server.ask("a"))[1]["failure"]["code"], (await server.ask("b"))[0]) == ("artifact_corrupt", 200)


async def test_a_flood_fills_only_its_own_queue(server):
    server.attach("a", queue_limit=2)
    server.attach("b", queue_limit=2)
    flood = [await server.http.post("/runs/a/v1/completions", json=ENDLESS) for _ in range(2)]
    assert [(await server.ask(name))[0] for name in "ab"] == [503, 200]
    assert (await (await server.http.get("/healthz")).json())["idle_seconds"] == 0
    for each in flood:
        each.close()


async def test_a_request_does_not_wait_behind_anothers_flood(models):
    async with opened(models / "tiny") as predictor:
        flood = [asyncio.create_task(sample(predictor.engine, [5], tenant=Tenant("a"), best_of=16)) for _ in range(20)]
        await asyncio.sleep(0)
        await sample(predictor.engine, [5], tenant=Tenant("b"), max_output_tokens=8)
        assert [each.cancel() for each in flood] == [True] * 20


async def test_a_release_lets_open_requests_end_and_then_frees_the_adapter(server, models, store, tmp_path):
    save_adapter(tmp_path / "adapter", models / "tiny")
    server.attach("a", adapter=stored(tmp_path / "adapter", store.uri("adapter/")))
    stream = await server.http.post("/runs/a/v1/completions", json={**ENDLESS, "max_tokens": 400})
    (folder,) = server.scratch.iterdir()
    lora = weakref.ref(server.runs.model.engine._model.admit(Tenant("", Path(folder))))
    assert (await server.http.delete("/runs/a")).status == 409
    server.detach("a")
    assert ((await server.http.delete("/runs/a")).status, (await server.ask("a"))[0]) == (204, 404)
    assert (await stream.read()).endswith(b"data: [DONE]\n\n")
    await eventually(lambda: (gc.collect(), lora(), folder.exists())[1:] == (None, False))


async def test_a_replica_that_was_not_told_of_a_release_finds_out(server, monkeypatch):
    async def is_gone():
        return (await server.ask("a"))[0] == 404

    monkeypatch.setattr(variants, "RECHECK_SECONDS", 0.05)
    server.attach("a")
    assert not await is_gone()
    server.detach("a")
    following = asyncio.create_task(server.runs.keep_releasing_detached())
    await eventually(is_gone)
    following.cancel()


async def test_a_run_that_is_released_while_a_request_loads_it_stops_answering(server, monkeypatch):
    has_read, is_released, predictor_for = asyncio.Event(), asyncio.Event(), server.runs.model.predictor_for

    @asynccontextmanager
    async def slow_predictor_for(_model, config):
        has_read.set()
        await is_released.wait()
        async with predictor_for(config) as predictor:
            yield predictor

    monkeypatch.setattr(type(server.runs.model), "predictor_for", slow_predictor_for)
    server.attach("a")
    loading = asyncio.create_task(server.ask("a"))
    await has_read.wait()
    server.detach("a")
    assert (await server.http.delete("/runs/a")).status == 204
    is_released.set()
    assert ((await loading)[0], (await server.ask("a"))[0]) == (404, 404)
