import asyncio

import pytest
import torch

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.profiles import Profile
from seatrial_models.schemes import Scheme, dequantize, scheme_of
from seatrial_predictor.engines.embedded import kernel
from seatrial_predictor.engines.embedded.decoder import Decoder
from seatrial_predictor.engines.embedded.head import Head
from seatrial_predictor.engines.embedded.linear import CompiledLinear, DequantizingLinear
from seatrial_predictor.engines.embedded.model import PROMPT, Feed
from seatrial_predictor.engines.embedded.prefix_cache import PrefixCache
from seatrial_predictor.engines.embedded.weights import Weight
from seatrial_predictor.engines.port import GenerationRequest
from tests.support import tiny
from tests.support.artifacts import TOKENS, error, load, logits, quantize, tensors_for
from tests.support.families import FAMILIES
from tests.support.serving import opened, sample

pytestmark = pytest.mark.usefixtures("several_threads")
LLAMA_3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16}
FAST = {
    "llama": {"attention_bias": True, "mlp_bias": True, "intermediate_size": 99},
    "llama-3": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5, **LLAMA_3}},
    "mistral": {"sliding_window": 8, "head_dim": 32},
    "qwen2": {"tie_word_embeddings": True, "use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1},
    "qwen3": {"head_dim": 32, "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}},
}
OTHERS = {"gemma3_text": {"head_dim": 16, "sliding_window": 8}, "phi3": {}, "mixtral": {}, "gpt2": {}, "gpt_neox": {}}
OTHERS |= {name: FAMILIES[name] for name in ("gemma4_text", "gemma4_unified_text")}
SCHEMES = [Scheme(4, 32), Scheme(4, 128, zero_points=True), Scheme(8), Scheme(8, floating=True)]
SCHEMES += [scheme_of(Profile(name), None) for name in ("nvfp4", "fp8_block", "w8a8")]


@pytest.mark.parametrize("kind", [CompiledLinear, DequantizingLinear])
@pytest.mark.parametrize("scheme", [*SCHEMES, torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_a_packed_layer_multiplies_as_its_expanded_weight_does(kind, scheme):
    torch.manual_seed(0)
    for height, width in [(136, 1280), (5, 128), *([] if getattr(scheme, "group_size", None) else [(33, 99)])]:
        source = torch.randn(height, width) * torch.randn(height, width).exp()
        quantized = isinstance(scheme, Scheme)
        tensors = tensors_for(source.bfloat16(), scheme) if quantized else {"weight": source.to(scheme)}
        weight = dequantize(tensors, scheme.bits) if quantized else tensors["weight"].float()
        layer = kind(Weight.of(tensors, scheme.bits if quantized else 0))
        torch.testing.assert_close(layer.rows(torch.tensor([4, 0])), weight[[4, 0]])
        for rows in (1, 2, 3, 8, 21):
            inputs = torch.randn(rows, width) * 10.0 ** torch.randint(-6, 6, (rows, 1))
            assert max(map(error, layer(inputs), inputs @ weight.T)) < 2e-4
        assert not layer(torch.zeros(1, width)).any()


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float16])
def test_every_small_float_is_read_exactly(dtype):
    values = torch.arange(256**dtype.itemsize).to({1: torch.uint8, 2: torch.int16}[dtype.itemsize]).view(dtype)
    weight = values.float().nan_to_num(0, 0, 0).view(-1, 16)
    assert torch.equal(CompiledLinear(Weight.of({"weight": weight.to(dtype)}, 0))(torch.eye(16)), weight.T)


def test_the_largest_products_do_not_overflow():
    tensors = tensors_for(-torch.ones(1, 4096), Scheme(8))
    assert error(CompiledLinear(Weight.of(tensors, 8))(torch.ones(1, 4096)), dequantize(tensors, 8).sum()) < 1e-4


def test_the_kernel_for_processors_without_x86s_instructions(monkeypatch):
    monkeypatch.setattr(kernel, "_PAIR_PRODUCTS", None)
    monkeypatch.setattr(kernel, "compiled", kernel.compiled.__wrapped__)
    tensors, inputs = tensors_for(torch.randn(40, 128), SCHEMES[1]), torch.randn(5, 128)
    assert error(CompiledLinear(Weight.of(tensors, 4))(inputs), inputs @ dequantize(tensors, 4).T) < 2e-4


@pytest.fixture(scope="module", params=FAST)
def source(request, tmp_path_factory):
    folder = tiny.causal_lm(tmp_path_factory.mktemp("source"), request.param.partition("-")[0], **FAST[request.param])
    model = load(folder)
    for name, parameter in model.named_parameters():  # They start as ones and zeros, which would hide a mix-up.
        if "norm" in name or "bias" in name:
            parameter.data += torch.randn_like(parameter) * 0.2
    model.bfloat16().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("profile", ["q4", "q4z", "s0", "t0", "nvfp4", "none"])
async def test_it_is_within_a_kl_of_0_01_of_transformers(source, tmp_path, profile):
    quantize(source, tmp_path / "out", profile)
    ids = TOKENS[0].tolist()
    async with opened(tmp_path / "out") as predictor:
        model = predictor.engine._model
    assert isinstance(model, Decoder)
    state, _ = model.open(GenerationRequest(ids[:40], GenerationParams()))
    feeds = [Feed(state, ids[start : start + 20], [PROMPT] * 20, start, 20) for start in (0, 20)]
    feeds += [Feed(state, [9, ids[at]], [0, 3], at, 1) for at in range(40, 48)]
    ours = torch.cat([model.step([feed])[0] for feed in feeds]).cpu().log_softmax(-1)
    theirs = logits(load(tmp_path / "out"), TOKENS[:1])[0].log_softmax(-1)
    assert (theirs.exp() * (theirs - ours)).sum(-1).mean() < 0.001


@pytest.mark.parametrize("family", OTHERS)
async def test_other_families_write_what_transformers_writes(tmp_path, family):
    folder, prompt = tiny.causal_lm(tmp_path / "in", family, **OTHERS[family]), TOKENS[:1]
    async with opened(folder) as predictor:
        tokens, _ = await sample(predictor.engine, prompt[0].tolist(), top_k=1, best_of=2, max_output_tokens=12)
    expected = load(folder).generate(prompt, max_new_tokens=12, do_sample=False, eos_token_id=None)
    assert tokens == [expected[0, 48:].tolist()] * 2


@pytest.fixture
async def watched(models, monkeypatch):
    """The engine, and how many tokens each request fed in each step."""
    steps, step = [], Decoder.step
    monkeypatch.setattr(Decoder, "step", lambda self, fs: steps.append([len(f.tokens) for f in fs]) or step(self, fs))
    async with opened(models / "tiny") as predictor:
        yield predictor.engine, steps


async def test_the_prompt_is_read_once_and_requests_share_steps(watched):
    engine, steps = watched
    first = sample(engine, [5] * 20, lambda index, tokens: index > 0, best_of=3, max_output_tokens=4)
    await asyncio.gather(first, sample(engine, [6] * 300, best_of=8, max_output_tokens=3))
    assert steps == [[20], [2, 256], [2, 44], [2, 8], [8]]


async def test_a_step_is_screened_only_as_far_as_all_of_its_requests_allow(watched, monkeypatch):
    engine, _ = watched
    bests, call = [], Head.__call__
    monkeypatch.setattr(Head, "__call__", lambda self, hidden, best: bests.append(best) or call(self, hidden, best))
    for other in ({"top_k": 9}, {"presence_penalty": 1}):
        first = sample(engine, [5] * 4, top_k=3, max_output_tokens=3)
        await asyncio.gather(first, sample(engine, [6] * 4, max_output_tokens=1, **other))
    assert bests == [3, 9, 3, 3, None, 3]


async def test_the_next_turn_reads_only_what_is_new_and_says_the_same(watched):
    engine, steps = watched
    turn, options = TOKENS[0].tolist(), {"temperature": 0, "max_output_tokens": 1}
    await sample(engine, turn[:40], **options)
    warm, cold = await sample(engine, turn, **options), await sample(engine, turn, no_cache=True, **options)
    assert steps == [[40], [8], [48]]
    assert (warm[0], warm[1][0]) == (cold[0], pytest.approx(cold[1][0], abs=1e-3))


async def test_requests_past_the_memory_budget_wait(watched):
    engine, steps = watched
    engine._scheduler.budget = 1
    await asyncio.gather(*(sample(engine, [token] * 5, best_of=2, max_output_tokens=2) for token in (5, 6)))
    assert steps == [[5], [2], [5], [2]]


def test_cached_prompts_keep_to_their_budget_and_the_least_used_goes():
    prefixes, cache = PrefixCache(budget=170), torch.ones(20, 1)
    for token in (1, 2):
        prefixes.keep([token] * 20, cache)
    assert prefixes.restore([1] * 7, cache) == 7
    prefixes.keep([3] * 20, cache)
    prefixes.keep([4] * 50, torch.ones(50, 1))
    assert [prefixes.restore([token] * 20, cache) for token in (1, 2, 3, 4)] == [20, 0, 20, 0]
