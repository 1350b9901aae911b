import asyncio
import subprocess

import aiohttp
import pytest

from seatrial_common.errors import PlatformError
from seatrial_predictor.artifact import fetch_artifact
from tests.support.artifacts import quantize
from tests.support.serving import official, serving
from tests.support.stack import SEATRIAL
from tests.support.waiting import eventually

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
ENDLESS = {"model": "model_v1", "max_tokens": 1024, "n": 16, "ignore_eos": True, "prompt": "Hi", "stream": True}

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")  # OpenAI's, of plain completions.


def test_an_artifact_that_differs_from_its_manifest_is_not_served(models, store, tmp_path):
    prefix = quantize(models / "tiny", store.uri("a")).artifact_uri
    assert (fetch_artifact(prefix, tmp_path, lambda *_: None) / "config.json").exists()
    shard = prefix + "model-00001-of-00001.safetensors"
    store.put(shard, store.get(shard)[:-4] + b"junk")
    with pytest.raises(PlatformError, match=r"model-00001.* does not match the manifest"):
        fetch_artifact(prefix, tmp_path, lambda *_: None)


@pytest.fixture
async def served(models):
    config = {"submission_id": "model_v1", "generation_params": {"best_of": 3}, "queue_limit": 1}
    async with serving(models / "tiny", **config) as both:
        yield both


@pytest.fixture
async def http(served):
    async with aiohttp.ClientSession(served[0]) as session:
        yield session


@pytest.fixture
async def client(served):
    async with official(served[0]) as opened:
        yield opened


async def test_a_request_overrides_only_the_parameters_that_it_names(http):
    params = {"max_input_tokens": 100, "max_output_tokens": 5}
    body = {"chat_history": [{"sender": "user", "message": "x" * 500}], "generation_params": params, "ignore_eos": True}
    answer = await (await http.post("/predict", json=body)).json()
    assert answer["usage"] == {"prompt_tokens": 100, "completion_tokens": 15, "total_tokens": 115}
    assert 'seatrial_predict_requests_total{status="200"}' in await (await http.get("/metrics")).text()


@pytest.mark.parametrize(
    ("path", "body", "status", "named"),
    [
        ("/predict", b"{", 400, "not JSON"),
        ("/predict", b'{"chat_history": [{"sender": "a"}]}', 400, "chat_history.0.message: required"),
        ("/predict", b'{"chat_history": [], "generation_params": {"top_k": 0}}', 400, "generation_params.top_k"),
        ("/predict", b'{"chat_history": [], "submission_id": "other_v1"}', 404, "serves model_v1"),
        ("/predict", b" " * (2**20 + 1), 413, "limit"),
        ("/v1/completions", b'{"prompt": "a", "model": "other_v1"}', 404, "serves model_v1"),
        ("/v1/completions", b'{"prompt": [264]}', 400, "prompt: the model has no embedding"),
        (
            "/v1/completions",
            b'{"prompt": "%s"}' % (b"a" * 2100),
            400,
            "context length is 2048 tokens, and the prompt has 2100",
        ),
        ("/v1/completions", b'{"prompt": "a", "best_of": 2, "stream": true}', 400, "best_of"),
        ("/v1/chat/completions", b'{"messages": [{"role": "robot", "content": ""}]}', 400, "messages.0.role"),
        ("/v1/chat/completions", b'{"messages": [], "audio": {"voice": "a"}}', 400, "audio: unknown key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_bad_request_is_refused_with_its_cause(http, path, body, status, named):
    answer = await http.post(path, data=body)
    assert answer.status == status
    assert named in (await answer.json())["error"]["message"]


async def test_the_official_client_lists_and_completes(client):
    assert [model.id async for model in client.models.list()] == ["model_v1"]
    options = {"model": "model_v1", "max_tokens": 7, "extra_body": {"ignore_eos": True}}
    greedy = await client.completions.create(prompt="Hello", n=2, temperature=0, **options)
    assert [(each.index, each.text, each.finish_reason) for each in greedy.choices] == [
        (index, greedy.choices[0].text, "length") for index in range(2)
    ]
    ranked = await client.completions.create(prompt=[5, 6, 7], best_of=4, **options)
    assert (len(ranked.choices), ranked.usage.prompt_tokens, ranked.usage.completion_tokens) == (1, 3, 28)
    chat = await client.chat.completions.create(messages=CHAT, **options)
    assert chat.usage.prompt_tokens == len("system: Be brief.\nuser: Hi\n")
    again = await client.chat.completions.create(messages=[*CHAT, chat.choices[0].message.model_dump()], **options)
    assert again.choices[0].message.role == "assistant"


@pytest.mark.parametrize("chat", [False, True])
async def test_a_stream_adds_up_to_the_whole_answer(client, chat):
    create = client.chat.completions.create if chat else client.completions.create
    options = {
        "model": "model_v1",
        "n": 8,
        "seed": 3,
        "max_tokens": 64,
        "stop": ["e", "zz"],
        **({"messages": CHAT} if chat else {"prompt": "Hi"}),
    }
    whole = await create(**options)
    *chunks, last = [
        each async for each in await create(**options, stream=True, stream_options={"include_usage": True})
    ]
    for choice in whole.choices:
        parts = [each.choices[0] for each in chunks if each.choices[0].index == choice.index]
        text = "".join(part.delta.content if chat else part.text for part in parts)
        assert text == (choice.message.content if chat else choice.text)
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]
    assert (last.usage, len(chunks) > 16) == (whole.usage, True)


async def test_a_full_queue_says_when_to_retry_and_a_client_that_leaves_frees_its_slot(served, http):
    holder = await http.post("/v1/completions", json=ENDLESS)
    await holder.content.readline()
    (job,) = served[1].engine._jobs
    refused = await http.post("/predict", json={"chat_history": []})
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    holder.close()
    await eventually(job.done.cancelled)
    assert (await http.post("/predict", json={"chat_history": []})).status == 200


async def test_sigterm_lets_open_requests_end(models):
    with subprocess.Popen([SEATRIAL, "serve", models / "tiny", "--port", "0"], stdout=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().split()[-1].decode()
            async with aiohttp.ClientSession(url) as http:
                answer = await http.post("/v1/completions", json={**ENDLESS, "max_tokens": 64})
                process.terminate()
                assert (await answer.read()).endswith(b"data: [DONE]\n\n")
            assert await asyncio.to_thread(process.wait) == 0
        finally:
            process.kill()
