"""Each family, tiny, in every profile, against transformers."""

import json
import re

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from seatrial_models.causal import load_causal_lm
from tests.support import tiny
from tests.support.artifacts import error, load, logits, quantize, rewrite, same_tensors, tensors_in

MOST_ERROR = {"q4": 0.5, "q4z": 0.45, "s0": 0.08, "t0": 0.2, "none": 0}
GEMMA_3 = {"head_dim": 16, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 8},
    "mistral-nemo": {"head_dim": 32},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 32},
    "gemma": {"head_dim": 16},
    "gemma2": {"head_dim": 16, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA_3,
    "phi3": {},
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": {"num_experts": 4, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64},
    "gpt_neox": {},
}
WRAPPERS = {"gemma3": ("gemma3_text", GEMMA_3), "mistral3": ("mistral", {"head_dim": 32})}


def wrapper(folder, name, **saving):
    torch.manual_seed(0)
    tower, changes = WRAPPERS[name]
    parts = {"text_config": {"model_type": tower, **tiny.SHAPE, **changes}, "vision_config": VISION}
    if name == "mistral3":
        parts = {**parts, "vision_config": {**VISION, "model_type": "pixtral"}, "tie_word_embeddings": False}
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(name, **parts))
    model.to(torch.bfloat16).save_pretrained(folder, **saving)
    tiny.tokenizer().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=[*FAMILIES, *WRAPPERS])
def family(request, tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("source"), request.param
    if name in WRAPPERS:
        return wrapper(folder, name), logits(load(folder, AutoModelForImageTextToText))
    return tiny.causal_lm(folder, name.partition("-")[0], **FAMILIES[name]), logits(load(folder))


@pytest.mark.parametrize("profile", MOST_ERROR)
def test_transformers_and_the_predictor_load_it_and_agree_with_the_source(family, tmp_path, profile):
    source, reference = family
    result = quantize(source, tmp_path, profile, shard_bytes=60_000)
    theirs = logits(load(tmp_path))
    assert error(theirs, reference) <= MOST_ERROR[profile]
    assert (result.unquantized, any("weight_scale" in name for name in tensors_in(tmp_path))) == ([], profile != "none")
    assert error(logits(load_causal_lm(tmp_path, torch.device("cpu"))), theirs) < 0.05


@pytest.mark.parametrize("profile", ["q4", "q4z"])
def test_calibration_beats_rounding_in_the_same_format(family, tmp_path, profile):
    options = {"group_size": 32, "fidelity": True}
    plain = quantize(family[0], tmp_path / "plain", profile, **options)
    better = quantize(family[0], tmp_path / "better", profile, calibrate=True, calibration_tokens=2048, **options)
    assert better.fidelity.kl_divergence < 0.9 * plain.fidelity.kl_divergence
    assert error(logits(load(tmp_path / "better")), family[1]) <= MOST_ERROR[profile]
    shapes = [{n: (t.shape, t.dtype) for n, t in tensors_in(tmp_path / each).items()} for each in ("plain", "better")]
    assert shapes[0] == shapes[1]
    assert (tmp_path / "plain" / "config.json").read_text() == (tmp_path / "better" / "config.json").read_text()


@pytest.mark.parametrize("profile", ["q4", "q4z", "s0"])
def test_transformers_also_loads_it_compressed(family, tmp_path, profile):
    quantize(family[0], tmp_path, profile)
    assert error(logits(load(tmp_path, dequantize=False)), family[1]) <= MOST_ERROR[profile]


def test_experts_are_quantized_without_zero_points_and_routers_not_at_all(tmp_path):
    result = quantize(tiny.causal_lm(tmp_path / "in", "mixtral", num_local_experts=4), tmp_path / "out", "q4z")
    names = {re.sub(r".*layers\.\d\.|\d\.", "", name) for name in tensors_in(tmp_path / "out")}
    assert {"block_sparse_moe.gate.weight", "self_attn.q_proj.weight_zero_point"} <= names
    assert {name.rpartition("_")[2] for name in names if "experts" in name} == {"packed", "scale", "shape"}
    assert "no zero points" in result.notes[0]
    config = json.loads((tmp_path / "out" / "config.json").read_text())
    assert "model.layers.0.block_sparse_moe.gate" in config["quantization_config"]["ignore"]


def test_gpt2_stays_unquantized_and_says_so(tmp_path):
    result = quantize(source := tiny.causal_lm(tmp_path / "in", "gpt2"), tmp_path / "out", "q4", calibrate=True)
    assert (len(result.unquantized), result.calibrated) == (8, False)
    assert error(logits(load(tmp_path / "out")), logits(load(source))) == 0


@pytest.mark.parametrize("model_type", ["llama", "mixtral"])
@pytest.mark.parametrize("profile", MOST_ERROR)
def test_a_width_that_no_group_divides_is_kept_and_reported(tmp_path, model_type, profile):
    source = tiny.causal_lm(tmp_path / "in", model_type, intermediate_size=99, experts_implementation="eager")
    result = quantize(source, tmp_path / "out", profile)
    reported = {"llama": (2, 0), "mixtral": (0, 1)}[model_type] if "q4" in profile else (0, 0)
    assert (len(result.unquantized), len(result.notes)) == reported
    models = load(source), load(tmp_path / "out").float(), load_causal_lm(tmp_path / "out", torch.device("cpu"))
    for model in models:
        model.set_experts_implementation("eager")  # The default needs aligned widths.
    reference, theirs, ours = map(logits, models)
    assert error(theirs, reference) <= MOST_ERROR[profile]
    assert error(ours, theirs) < 0.05


@pytest.mark.parametrize("name", ["mixtral", *WRAPPERS])
def test_transformers_5s_own_names_give_the_same_artifact(tmp_path, name):
    if name in WRAPPERS:
        usual, other = wrapper(tmp_path / "a", name), wrapper(tmp_path / "b", name, save_original_format=False)
    else:
        usual, other = tiny.causal_lm(tmp_path / "a", name), tiny.causal_lm(tmp_path / "b", name)
        rewrite(other, lambda _: load(usual).to(torch.bfloat16).state_dict())
    assert tensors_in(usual).keys() != tensors_in(other).keys()
    quantize(usual, tmp_path / "first", "q4")
    quantize(other, tmp_path / "second", "q4")
    assert same_tensors(tmp_path / "first", tmp_path / "second")
