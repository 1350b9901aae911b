"""`seatrial tune` on a real stack. The suite expects what a model says with one adapter and one system prompt."""

import asyncio
import json

import pytest
from yarl import URL

from seatrial_inference.openai import OpenAiClient
from tests.support.adapters import save_adapter

pytestmark = pytest.mark.timeout(900)


async def test_it_finds_the_adapter_and_prompt_that_pass_and_submits_them_on_the_same_server(stack, models, tmp_path):
    adapter = models / "tuned-adapter"
    save_adapter(adapter, models / "tiny", spread=0.5)
    fields = {"fidelity": False, "generation_params": {"best_of": 1, "max_output_tokens": 4}}
    gateway, key = stack.description["gateway_url"], stack.description["admin_key"]

    async def replies(model, system=None):
        async with OpenAiClient(gateway, model, key) as chat:
            start = [{"role": "system", "content": system}] if system else []
            asked = ([*start, {"role": "user", "content": f"Ticket {number}"}] for number in range(24))
            found = [await chat.chat(120, messages=messages, max_tokens=6, temperature=0) for messages in asked]
        return [each.response.predictions[0].strip() for each in found]

    async with stack.client() as client:
        base = await client.submit(str(models / "tiny"), system_prompt="Answer at length.", **fields)
        teacher = await client.submit(str(adapter), base_repo=str(models / "tiny"), **fields)
        assert [(await client.wait(each)).status for each in (base, teacher)] == ["deployed"] * 2
        expected = await replies(teacher, "Name a team.")
        cases = [{"prompt": f"Ticket {number}", "exact": reply} for number, reply in enumerate(expected) if reply]
        (suite := tmp_path / "suite.json").write_text(json.dumps({"max_tokens": 6, "cases": cases}))
        (space := tmp_path / "space.yaml").write_text(
            f"system_prompt: [null, Name a team.]\nadapter: [null, {adapter}]"
        )

        found = await asyncio.to_thread(stack.json, "tune", base, "--suite", suite, "--space", space)

        assert found["winner"]["settings"] == {"system_prompt": "Name a team.", "adapter": str(adapter), "sampling": {}}
        assert found["gain"]
        winner = await client.wait(found["submission_id"])
        assert URL(winner.endpoint).port == URL((await client.status(base)).endpoint).port
        assert sum(map(str.__eq__, await replies(winner.submission_id), expected)) > 18, "a near tie may flip"
        made = await client.submissions(labels={"tuned_from": base})
        assert [each.submission_id for each in made if each.status == "deployed"] == [winner.submission_id]
        assert len(made) == 3
        for each in (base, teacher, winner.submission_id):
            await client.teardown(each)
