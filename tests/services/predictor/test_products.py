"""torch's products run on any processor, if slowly, so these tests claim the instructions that they are chosen for."""

import pytest
import torch

from seatrial_common.contract.generation import GenerationParams
from seatrial_models.loading import build_config, read_json
from seatrial_models.schemes import Scheme
from seatrial_models.tensors import Tensors
from seatrial_predictor.engines.embedded import panels, products
from seatrial_predictor.engines.embedded.decoder import Decoder
from seatrial_predictor.engines.embedded.model import PROMPT, Feed
from seatrial_predictor.engines.embedded.panels import Operands, Panels
from seatrial_predictor.engines.embedded.prefix_cache import PrefixCache
from seatrial_predictor.engines.embedded.products import fastest, in_bfloat16, in_int8, products_for
from seatrial_predictor.engines.embedded.weights import Weight
from seatrial_predictor.engines.port import NO_TENANT, GenerationRequest
from tests.support import tiny
from tests.support.artifacts import TOKENS, error, load, logits, quantize, tensors_for
from tests.support.serving import opened

pytestmark = pytest.mark.usefixtures("several_threads")
CPU = torch.device("cpu")
Q4, S0 = Scheme(4, 32), Scheme(8)
AMX = ["amx-bf16", "avx512bf16", "avx512vnni"]


def weight_in(scheme, height=136, width=256):
    source = torch.randn(height, width, generator=torch.Generator().manual_seed(0)).bfloat16()
    return Weight.of(tensors_for(source, scheme), scheme.bits) if scheme else Weight.of({"weight": source}, 0)


def operands_for(weight, rows=64, repeatable=False):
    operands = Operands(rows, weight.shape, CPU, repeatable)
    operands.inputs.normal_(generator=torch.Generator().manual_seed(1))
    return operands


@pytest.fixture
def processor(monkeypatch):
    """Claims some features, and that one product is the fastest."""

    def claim(features, winner=None):
        monkeypatch.setattr(products, "FEATURES", dict.fromkeys(features, True))
        monkeypatch.setattr(products, "_LEAST_VALUES", 0)
        monkeypatch.setattr(products, "_fastest", {})
        monkeypatch.setattr(products, "_seconds", lambda each, *layer: each(*layer) or (1 if each is winner else 2))

    return claim


@pytest.mark.parametrize(
    ("product", "scheme", "width", "limit"),
    [
        (in_int8, S0, 1280, 5e-4),
        (in_int8, S0, 99, 5e-4),
        (in_bfloat16, S0, 99, 6e-3),
        *((in_bfloat16, each, 256, 6e-3) for each in (Q4, Scheme(4, 128, zero_points=True), Scheme(8, floating=True))),
        (in_bfloat16, None, 99, 6e-3),
    ],
)
def test_a_product_is_that_of_the_expanded_weight(monkeypatch, product, scheme, width, limit):
    monkeypatch.setattr(panels, "_BLOCK_VALUES", 64 * width)
    stored = weight_in(scheme, width=width)
    operands = operands_for(weight := Panels(stored), rows=5)
    operands.inputs[0] = 0
    operands.inputs[1] *= 1e6
    operands.inputs[2, 7] = 100
    product(weight, operands)
    assert not operands.outputs[0].any()
    assert max(map(error, operands.outputs[1:], operands.inputs[1:] @ stored.dense().T)) < limit


@pytest.mark.parametrize(
    ("features", "scheme", "expected"),
    [
        (["avx2"], S0, []),
        (["avx512vnni"], S0, [in_int8]),
        (["avx512vnni"], Q4, []),
        (AMX, S0, [in_bfloat16, in_int8]),
        (AMX, Scheme(8, 32), [in_bfloat16]),
        (AMX, Scheme(8, floating=True), [in_bfloat16]),
    ],
)
def test_the_processor_and_the_weight_decide_what_is_tried(processor, features, scheme, expected):
    processor(features)
    assert products_for(Panels(weight_in(scheme))) == expected


@pytest.mark.parametrize("winner", [Panels.multiply, in_bfloat16, in_int8])
def test_the_fastest_is_chosen_for_many_rows(processor, winner):
    processor(AMX, winner)
    tried = products_for(weight := Panels(weight_in(S0)))
    assert fastest(tried, weight, operands_for(weight)) is winner
    assert fastest(tried, weight, operands_for(weight, rows=8)) is Panels.multiply


def test_a_product_that_is_wrong_here_is_never_chosen(processor):
    def saturating(weight, operands):
        operands.outputs.clamp_(-1, 1)

    processor(AMX, saturating)
    weight = Panels(weight_in(S0))
    assert fastest([saturating], weight, operands_for(weight)) is Panels.multiply


@pytest.mark.parametrize(("winner", "profile"), [(in_bfloat16, "q4"), (in_int8, "s0")])
def test_a_prompt_stays_close_to_transformers_and_a_seeded_one_is_unchanged(processor, tmp_path, winner, profile):
    quantize(tiny.causal_lm(tmp_path / "in", "llama"), folder := tmp_path / "out", profile)
    ids = TOKENS.flatten().tolist()

    def read(features, seed=None):
        processor(features, winner)
        model = Decoder(build_config(read_json(folder / "config.json")), Tensors(folder), CPU, PrefixCache(0))
        state, _ = model.open(GenerationRequest(ids, GenerationParams(), seed))
        return model.step([Feed(state, ids, [PROMPT] * len(ids), 0, len(ids))])[0].log_softmax(-1)

    ours, kernels = read(AMX), read([])
    theirs = logits(load(folder), torch.tensor([ids]))[0].log_softmax(-1)
    assert (theirs.exp() * (theirs - ours)).sum(-1).mean() < 0.001
    assert not torch.equal(ours, kernels)
    assert torch.equal(read(AMX, seed=1), kernels)


async def test_a_prompts_log_probabilities_do_not_depend_on_the_fastest_product(processor, models):
    async def score(features):
        processor(features, in_bfloat16)
        async with opened(models / "tiny") as predictor:
            return await predictor.engine.score(TOKENS.flatten().tolist(), 0, NO_TENANT)

    assert await score(AMX) == await score([])
