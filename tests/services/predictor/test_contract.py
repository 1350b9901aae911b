"""What the front may expect of every engine. VLLM_UNDER_TEST names a real vLLM to use in place of the stand-in."""

import asyncio
import json
import os
from contextlib import AsyncExitStack
from pathlib import Path

import openai
import pytest
import pytest_asyncio
import torch
from peft import PeftModel
from prometheus_client.parser import text_string_to_metric_families

from seatrial_common.contract.predict import PredictRequest
from seatrial_common.errors import PlatformError
from seatrial_predictor.engines.port import Tenant
from seatrial_predictor.engines.vllm import VllmEngine
from tests.support import tiny, vllm
from tests.support.adapters import save_adapter, stored
from tests.support.artifacts import load, logits, quantize
from tests.support.serving import configured, official, opened, routes_of, sample

REAL = os.getenv("VLLM_UNDER_TEST")
PROMPT = list(range(40, 100))
HELLO = [{"role": "user", "content": "Hello."}]
BERTH = {
    "type": "object",
    "properties": {"pier": {"enum": ["north", "south"]}, "nights": {"type": "integer", "minimum": 1, "maximum": 30}},
    "required": ["pier", "nights"],
    "additionalProperties": False,
}
SHARED = {"max_adapter_rank": 16, "variants": "s3://never/read/"}
CASES = [("embedded", "llama", "q4z"), ("embedded", "gemma2", "s0")]
CASES += [("vllm", "llama", profile) for profile in (("none", "s0", "t0", "q4", "q4z") if REAL else ("s0",))]

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(900)]
pytestmark += [pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")]  # OpenAI's, of plain completions.


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=CASES, ids="-".join)
async def served(request, tmp_path_factory):
    engine, family, profile = request.param
    if REAL and engine == "vllm" and profile in ("q4", "q4z") and not vllm.runs_four_bits():
        pytest.skip("vLLM's CPU build would load it, and needs AVX-512 to run it.")
    root = tmp_path_factory.mktemp("contract")
    widths = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "initializer_range": 0.05}
    quantize(tiny.causal_lm(root / "source", family, **widths), root / "artifact", profile)
    async with AsyncExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SEATRIAL_VLLM_COMMAND", REAL or vllm.COMMAND)
        if not torch.cuda.is_available():
            patch.setenv("SEATRIAL_VLLM_ARGUMENTS", "--enforce-eager")
            patch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
        try:
            predictor = await stack.enter_async_context(opened(root / "artifact", engine=engine, **SHARED))
        except PlatformError as error:
            if not (REAL and "kernel" in error.message):
                raise
            pytest.skip(f"This build of vLLM cannot load {profile}. {error.message}")
        yield predictor, load(root / "artifact"), root


@pytest_asyncio.fixture(loop_scope="module")
async def client(served):
    async with routes_of(served[0], configured("model")) as url, official(url) as opened_client:
        yield opened_client


def expected(reference, tokens, prompt=PROMPT):
    return logits(reference, torch.tensor([prompt + tokens]))[0, len(prompt) - 1 : -1].log_softmax(-1)


def assert_faithful(reference, tokens, chances, prompt=PROMPT):
    """vLLM computes in bfloat16. Chances from another context would be off by about 1."""
    for each, given in zip(tokens, chances, strict=True):
        wanted = expected(reference, each, prompt).gather(1, torch.tensor(each)[:, None])[:, 0]
        assert (torch.tensor(given) - wanted).abs().mean() < (0.15 if REAL else 0.03)


async def test_each_candidate_has_the_models_own_chances_whatever_the_sampling(served):
    tokens, chances = await sample(served[0].engine, PROMPT, max_output_tokens=12, temperature=1.5, presence_penalty=1)
    assert [len(each) for each in tokens] == [12] * 8
    assert len(set(map(tuple, tokens))) == 8
    assert_faithful(served[1], tokens, chances)


@pytest.mark.parametrize("params", [{"temperature": 0}, {"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}], ids=str)
async def test_the_narrowest_sampling_takes_the_likeliest_token(served, params):
    tokens, _ = await sample(served[0].engine, PROMPT, max_output_tokens=8, **params)
    assert len(tokens) == (1 if "temperature" in params else 8)
    chances = expected(served[1], tokens[0])
    assert (chances.amax(1) - chances.gather(1, torch.tensor(tokens[0])[:, None])[:, 0]).mean() < 0.05


async def test_a_strong_repetition_penalty_repeats_nothing_of_the_prompt_or_the_reply(served):
    (tokens,), _ = await sample(served[0].engine, PROMPT, max_output_tokens=30, temperature=0, repetition_penalty=10)
    assert len({*tokens, *PROMPT}) == len(tokens) + len(PROMPT)


async def test_candidates_that_end_leave_the_others_intact(served):
    tokens, chances = await sample(served[0].engine, PROMPT, lambda index, tokens: len(tokens) <= (index * 3) % 8)
    assert [len(each) for each in tokens] == [(index * 3) % 8 + 1 for index in range(8)]
    assert_faithful(served[1], tokens, chances)


async def test_an_end_token_is_a_candidates_last(served):
    """They include the model's own, as the front's always do: vLLM ends at that one too."""
    tokens, _ = await sample(served[0].engine, PROMPT, ends=range(1, 264, 3), top_k=264)
    assert [[token % 3 == 1 for token in each].index(True) for each in tokens] == [len(each) - 1 for each in tokens]


async def test_a_seed_repeats_itself(served):
    runs = [
        await sample(served[0].engine, PROMPT, seed=s, max_output_tokens=6, no_cache=True) for s in (1, 1, 2**63 - 1)
    ]
    assert runs[0][0] == runs[1][0] != runs[2][0]


async def test_requests_at_once_do_not_mix_and_one_may_leave(served):
    prompts = [PROMPT, list(range(2, 250)) * 3, PROMPT[:30] + [7] * 9, [5]]
    leaving = asyncio.create_task(sample(served[0].engine, PROMPT, lambda *_: leaving.cancel(), max_output_tokens=1000))
    answers = await asyncio.gather(*(sample(served[0].engine, p, best_of=3, max_output_tokens=9) for p in prompts))
    for prompt, answer in zip(prompts, answers, strict=True):
        assert_faithful(served[1], *answer, prompt)
    assert leaving.cancelled()


async def test_parameters_past_vllms_limits_work(served):
    words = ["", *"0123456789aeiouAEIOU"]
    params = {"temperature": 50, "top_k": 10**12, "stopping_words": words, "max_input_tokens": 8192}
    request = PredictRequest(chat_history=[{"sender": "user", "message": "x" * 9000}], generation_params=params)
    response = await served[0].predict(request)
    assert response.usage.prompt_tokens == served[0].engine.context - 64
    assert response.model_input.startswith("Bot's Persona")
    assert not set(response.predictions[0]) & {*words, "\ufffd"}
    assert await served[0].engine.is_healthy()


async def test_the_engines_own_metrics_can_stand_beside_the_predictors(served):
    names = {family.name for family in text_string_to_metric_families((await served[0].engine.metrics()).decode())}
    assert all(name.startswith("vllm:") for name in names)
    assert ("vllm:num_requests_running" in names) == isinstance(served[0].engine, VllmEngine)


async def test_an_echo_has_the_prompts_own_log_probabilities(served, client):
    prompt = list(range(2, 250)) * 2
    answer = await client.completions.create(model="model", prompt=prompt, echo=True, logprobs=2, max_tokens=0)
    table = answer.choices[0].logprobs
    assert (table.token_logprobs[0], table.top_logprobs[0], len(table.tokens)) == (None, None, len(prompt))
    assert_faithful(served[1], [prompt[1:]], [table.token_logprobs[1:]], prompt[:1])
    best = torch.tensor([max(place.values()) for place in table.top_logprobs[1:]])
    assert (best - expected(served[1], prompt[1:], prompt[:1]).amax(1)).abs().mean() < (0.15 if REAL else 0.03)


async def test_a_bias_steers_the_choice_and_leaves_the_log_probabilities_the_models_own(served, client):
    letter = served[0].vocabulary.encode_exactly("k")[0]
    steering = {"logit_bias": {letter: 100}, "logprobs": True, "top_logprobs": 3, "max_tokens": 5}
    (choice,) = (await client.chat.completions.create(model="model", messages=HELLO, **steering)).choices
    assert choice.message.content == "kkkkk"
    prompt = served[0].vocabulary.encode_exactly("user: Hello.\n")
    assert_faithful(served[1], [[letter] * 5], [[entry.logprob for entry in choice.logprobs.content]], prompt)
    for entry in choice.logprobs.content:
        chances = [each.logprob for each in entry.top_logprobs]
        assert (len(chances), chances) == (3, sorted(chances, reverse=True))


async def test_every_candidate_follows_the_schema(client):
    shape = {"type": "json_schema", "json_schema": {"name": "berth", "schema": BERTH}}
    answer = await client.chat.completions.create(model="model", messages=HELLO, response_format=shape, n=4, seed=1)
    for choice in answer.choices:
        berth = json.loads(choice.message.content)
        assert (berth["pier"] in ("north", "south"), 1 <= berth["nights"] <= 30, choice.finish_reason) == (
            True,
            True,
            "stop",
        )


async def test_a_required_call_is_made_whatever_the_model(client):
    tools = [{"type": "function", "function": {"name": "book", "parameters": BERTH}}]
    answer = await client.chat.completions.create(model="model", messages=HELLO, tools=tools, tool_choice="required")
    (call,) = answer.choices[0].message.tool_calls
    assert (call.function.name, list(json.loads(call.function.arguments))) == ("book", ["pier", "nights"])


async def test_a_reply_may_fill_the_context_and_a_prompt_may_not(served, client):
    context = served[0].engine.context
    options = {"model": "model", "extra_body": {"ignore_eos": True}}
    answer = await client.completions.create(prompt=[9] * (context - 5), **options)
    assert (context, answer.usage.completion_tokens, answer.choices[0].finish_reason) == (2048, 5, "length")
    with pytest.raises(openai.BadRequestError, match="maximum context length is 2048"):
        await client.completions.create(prompt=[9] * context, **options)


async def test_adapters_and_the_base_share_a_batch_and_no_cached_prompt(served, tmp_path):
    engine, root = served[0].engine, served[2]
    references, tenants = [served[1]], [Tenant("base")]
    for seed, rank in enumerate((8, 12)):
        save_adapter(tmp_path / f"{seed}", root / "source", seed, r=rank, target_modules="all-linear", spread=0.03)
        references.append(PeftModel.from_pretrained(load(root / "artifact"), tmp_path / f"{seed}"))
        tenants.append(Tenant(f"run-{seed}", Path(stored(tmp_path / f"{seed}", tmp_path / f"stored-{seed}"))))
        await engine.admit(tenants[-1])
    for _ in range(2):  # The second time, each finds a prompt in the cache.
        answers = await asyncio.gather(*(sample(engine, PROMPT, tenant=it, max_output_tokens=9) for it in tenants))
        for reference, answer in zip(references, answers, strict=True):
            assert_faithful(reference, *answer)
    with pytest.raises(AssertionError):
        assert_faithful(references[0], *answers[1])
    for tenant in tenants:
        await engine.release(tenant)
    assert_faithful(served[1], *await sample(engine, PROMPT, max_output_tokens=9))
