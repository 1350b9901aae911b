"""Real clients, unchanged, against a trained model."""

import asyncio
import json
import os
import sys
from typing import Literal

import pytest
import pytest_asyncio
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from seatrial_models.downloads import download_model
from tests.support.artifacts import quantize
from tests.support.serving import official, serving

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    {"text": "Question: What is the capital of France?\nAnswer:", "choices": ["Paris", "a small fish"], "gold": 0},
    {"text": "Ships are moored in a", "choices": ["kitchen drawer", "harbour"], "gold": 1},
    {"text": "Tides rise and fall. " * 70 + "That is the work of", "choices": ["the Moon", "café 🚢"], "gold": 0},
]

pytestmark = [pytest.mark.system, pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(900)]


class Capital(BaseModel):
    city: Literal["Oslo", "Paris", "Rome"]
    is_by_the_sea: bool


@tool
def tide(port: Literal["Bergen", "Dover"]) -> str:
    """Gives the time of high tide in a port."""
    return f"High tide in {port} is at noon."


@pytest.fixture(scope="module")
def source():
    return download_model(MODEL)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def url(source, tmp_path_factory):
    quantize(source, artifact := tmp_path_factory.mktemp("clients") / "smol", "none")
    async with serving(artifact) as (address, _):
        yield address


@pytest.fixture
def langchain(url):
    return ChatOpenAI(model="smol", base_url=f"{url}/v1", api_key="unused", temperature=0, max_tokens=48, max_retries=0)


async def test_openais_client_gets_whole_replies_and_parses_a_schema(url):
    async with official(url) as client:
        asked = [{"role": "user", "content": "Write a numbered list of five fruits, with a sentence about each."}]
        answer = await client.chat.completions.create(model="smol", messages=asked, temperature=0)
        asked = [{"role": "user", "content": "What is the capital of France?"}]
        parsed = await client.chat.completions.parse(
            model="smol", messages=asked, response_format=Capital, temperature=0
        )
    assert (answer.choices[0].finish_reason, "\n3." in answer.choices[0].message.content) == ("stop", True)
    assert parsed.choices[0].message.parsed.city == "Paris"


async def test_langchain_calls_a_tool_and_sends_back_its_result(langchain):
    messages = [HumanMessage("When is high tide in Dover?")]
    chunks = [chunk async for chunk in langchain.bind_tools([tide], tool_choice="any").astream(messages)]
    called = sum(chunks[1:], chunks[0])
    (call,) = called.tool_calls
    assert (call["name"], call["args"]["port"] in ("Bergen", "Dover")) == ("tide", True)
    answer = await langchain.bind_tools([tide]).ainvoke([*messages, called, tide.invoke(call)])
    assert answer.content or answer.tool_calls


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
async def test_langchain_gets_structured_output(langchain, method):
    answer = await langchain.with_structured_output(Capital, method=method).ainvoke("What is the capital of France?")
    assert isinstance(answer, Capital)


async def log_likelihoods(folder, back_end, arguments):
    command = [sys.executable, "-m", "lm_eval", "--model", back_end, "--model_args", arguments, "--device", "cpu"]
    command += ["--tasks", "harbour", "--include_path", folder, "--batch_size", "2", "--log_samples"]
    env = {**os.environ, "HF_HOME": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}
    process = await asyncio.create_subprocess_exec(*command, "--output_path", folder / back_end, env=env, cwd=folder)
    assert await process.wait() == 0
    (samples,) = (folder / back_end).glob("*/samples_harbour_*.jsonl")
    answers = [answer for line in samples.read_text().splitlines() for answer in json.loads(line)["filtered_resps"]]
    return [float(likelihood) for likelihood, _ in answers], [greedy for _, greedy in answers]


async def test_lm_evaluation_harness_gets_the_log_likelihoods_of_its_own_back_end(url, source, tmp_path):
    (tmp_path / "questions.jsonl").write_text("".join(json.dumps(each) + "\n" for each in QUESTIONS))
    task = {"task": "harbour", "dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "questions.jsonl"}}}
    task |= {"test_split": "test", "output_type": "multiple_choice", "metric_list": [{"metric": "acc"}]}
    task |= {"doc_to_text": "text", "doc_to_choice": "choices", "doc_to_target": "gold"}
    (tmp_path / "harbour.yaml").write_text(json.dumps(task))
    ours = await log_likelihoods(
        tmp_path, "local-completions", f"model=smol,tokenizer={source},base_url={url}/v1/completions"
    )
    theirs = await log_likelihoods(tmp_path, "hf", f"pretrained={source},dtype=float32")
    print("The largest difference:", max(abs(a - b) for a, b in zip(ours[0], theirs[0], strict=True)))
    assert (len(ours[0]), ours) == (6, (pytest.approx(theirs[0], abs=0.01), theirs[1]))
