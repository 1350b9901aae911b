"""The how-to pages on measuring models, and on learning from their traffic."""

import asyncio
import json
import sys
from pathlib import Path

import aiohttp
import duckdb
import pytest
from yarl import URL

from seatrial_common.settings import StoreSettings
from seatrial_common.storage.store import Store
from tests.support import tiny
from tests.support.adapters import save_adapter
from tests.support.page_blocks import block_with
from tests.support.providers import provider
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(900)

ROOT = Path(__file__).parents[3]
WITHOUT_THE_HUB = "export HF_HUB_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1"


@pytest.fixture(autouse=True)
async def through_the_gateway(reader):
    """The gateway then knows of a command's change by the time that it gets the next request."""
    await reader.run("export SEATRIAL_API_KEY=$KEY")


async def replies_of(reader, model, numbers, system=None):
    """Send a ticket from each of these users, and return the replies."""

    async def send(number):
        messages = [{"role": "system", "content": system}] * bool(system)
        messages.append({"role": "user", "content": f"Ticket {number}"})
        body = {"model": model, "messages": messages, "user": f"user {number}"}
        async with session.post("/v1/chat/completions", json=body | {"max_tokens": 6, "temperature": 0}) as answer:
            return (await answer.json())["choices"][0]["message"]["content"].strip()

    gateway = reader.stack.description["gateway_url"]
    async with aiohttp.ClientSession(gateway, headers=reader.stack.headers, raise_for_status=True) as session:
        return [await send(number) for number in numbers]


async def record_traffic(reader, users):
    """Call `prod` as each user, and wait until the request log has all of that."""

    async def is_logged():
        logged = {each.user for each in await client.requests(alias=reader.alias, content=True, limit=1000)}
        return logged >= {f"user {number}" for number in users}

    await replies_of(reader, reader.alias, users)
    async with reader.stack.client("gateway_url") as client:
        await eventually(is_logged)


async def list_provider(reader, stand_in):
    policy = {"providers": {"acme": stand_in.entry()}}
    (reader.folder / "providers.json").write_text(json.dumps(policy))
    await reader.run("seatrial policy apply providers.json")


async def test_evaluations(reader, pages_hub, tmp_path):
    pages_hub.repos["org/support"] = tiny.parrot(tmp_path / "support", "30 days;12.6")
    await reader.run("seatrial submit org/support")
    printed = await reader.follow("evaluations")
    assert "evaluation: support" in printed
    assert (reader.folder / "report.xml").read_text().count("<testcase") == 3
    for given in ("org-support_v1", "org-support_v2"):
        report = json.loads(await reader.run(f"seatrial status {given} --json"))
        assert report["stages"]["evaluate"]["result"]["suites"]["support"]["passed"] == 3


async def test_tuning(reader, pages_hub, tmp_path):
    """The suite expects what the model says with the page's adapter and system prompt."""
    pages_hub.repos["org/tickets"] = tiny.causal_lm(tmp_path / "tickets")
    pages_hub.repos["org/tickets-lora"] = tmp_path / "lora"
    save_adapter(tmp_path / "lora", tmp_path / "tickets", spread=0.5)
    config = tmp_path / "lora" / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": "org/tickets"}))
    brief = "--no-fidelity -p best_of=1 -p max_output_tokens=4"
    await reader.run(f'seatrial submit org/tickets {brief} --system-prompt "Answer at length."')
    await reader.run(f"seatrial submit org/tickets-lora {brief}")
    expected = await replies_of(reader, reader.actual("org-tickets-lora_v1"), range(24), "Name a team.")
    cases = [{"prompt": f"Ticket {number}", "exact": reply} for number, reply in enumerate(expected) if reply]
    (reader.folder / "tickets.yaml").write_text(json.dumps({"max_tokens": 6, "cases": cases}))

    assert "That is a gain" in await reader.follow("tuning")

    async with reader.stack.client() as client:
        original = await client.status(reader.actual("org-tickets_v1"))
        made = await client.submissions(labels={"tuned_from": original.submission_id})
        (kept,) = (each for each in made if each.status in ("pending", "deployed"))
        winner = await client.wait(kept.submission_id)
    assert URL(winner.endpoint).port == URL(original.endpoint).port
    replies = await replies_of(reader, winner.submission_id, range(24))
    assert sum(map(str.__eq__, replies, expected)) > 18, "a near tie may flip"


async def test_hosted_models(reader):
    async with provider() as stand_in:
        stand_in.model_names = ("gpt-4o-mini",)
        reader.replacements["https://api.openai.com/v1"] = stand_in.url
        await reader.run(f"export OPENAI_API_KEY={stand_in.key}; seatrial submit org/model")
        printed = await reader.follow("hosted-models")
    assert stand_in.text in printed
    assert "It falls back to openai-gpt-4o-mini_v1." in printed
    assert stand_in.bodies[-1]["messages"][0]["content"] == "Route each ticket to a team."


async def test_request_log_and_feedback(reader, tmp_path):
    await reader.run("seatrial submit org/model; seatrial promote org-model_v1 --as prod")
    await reader.run("seatrial keys create bo --role developer")
    printed = await reader.follow("request-log")
    assert printed.count("Where is my parcel?") == 3, "by its id, by its user and by its text"

    # DuckDB would download an extension to read S3, so the query reads a copy.
    store = Store(StoreSettings(**{f"s3_{name}": value for name, value in reader.stack.description["s3"].items()}))
    query = block_with("request-log", "read_parquet", "sql").replace("s3://seatrial/", f"{tmp_path}/")

    def models_in_a_copy():
        for uri in store.find(store.uri("log/requests/")):
            (path := tmp_path / uri.removeprefix("s3://seatrial/")).parent.mkdir(parents=True, exist_ok=True)
            if (data := store.get(uri)) is None:  # The recorder has just merged it into another.
                return models_in_a_copy()
            path.write_bytes(data)
        return [model for _, model, *_ in duckdb.sql(query).fetchall()]

    assert reader.actual("org-model_v1") in models_in_a_copy()

    await reader.follow("feedback", stop="## Read feedback")
    await reader.run("until seatrial feedback prod | grep billing; do sleep 0.2; done")
    printed = await reader.follow("feedback", start="## Read feedback")
    assert ("Wrong team." in printed, "Erased (" in printed) == (True, True)
    assert "Wrong team." not in await reader.run("seatrial feedback org-model_v1")


async def test_export_and_backtests(reader, pages_hub):
    await reader.run("seatrial submit org/model; seatrial submit org/model; seatrial promote org-model_v1 --as prod")
    await reader.run(f"seatrial record prod --on; {WITHOUT_THE_HUB}")
    await record_traffic(reader, range(80))
    reader.replacements['"org/model"'] = json.dumps(str(pages_hub.repos["org/model"]))
    assert "train_loss" in await reader.follow("export")
    printed = await reader.follow("backtests")
    assert ("no worse" in printed, "prod points to org-model_v2" in printed) == (True, True)


async def test_replace_a_hosted_model(reader, pages_hub):
    reader.replacements |= {
        ".venv-trl/bin/python examples": f"{sys.executable} {ROOT}/examples",
        "HuggingFaceTB/SmolLM2-135M-Instruct": str(pages_hub.repos["org/model"]),
    }
    async with provider() as stand_in:
        stand_in.text = "Ahoy!"  # As org/model says, with or without an adapter.
        stand_in.model_names = ("large",)
        await list_provider(reader, stand_in)
        await reader.run(WITHOUT_THE_HUB)
        await reader.follow("replace-a-hosted-model", stop="## 2.")
        await record_traffic(reader, range(8))
        await asyncio.sleep(1)  # The page takes the time in whole seconds.
        await reader.follow("replace-a-hosted-model", start="## 2.", stop="## 3.")
        await record_traffic(reader, range(8, 88))
        printed = await reader.follow("replace-a-hosted-model", start="## 3.")
    assert "80 requests of 80 users: 80 equal" in printed
    assert "with router_v1 at 5%" in printed
