"""Each family, tiny, in every profile, against transformers."""

import json
import re

import pytest
import torch

from seatrial_models.causal import load_causal_lm
from tests.support import tiny
from tests.support.artifacts import configure, error, load, logits, quantize, rewrite, same_tensors, tensors_in
from tests.support.families import FAMILIES, STACKED, WRAPPERS, load_source, save

MOST_ERROR = {"q4": 0.5, "q4z": 0.45, "s0": 0.08, "t0": 0.2, "none": 0}


@pytest.fixture(scope="module", params=[*FAMILIES, *WRAPPERS])
def family(request, tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("source"), request.param
    return save(folder, name), logits(load_source(folder, name))


@pytest.mark.parametrize("profile", MOST_ERROR)
def test_transformers_and_the_predictor_load_it_and_agree_with_the_source(family, tmp_path, profile):
    source, reference = family
    result = quantize(source, tmp_path, profile, shard_bytes=60_000)
    theirs = logits(load(tmp_path))
    assert error(theirs, reference) <= MOST_ERROR[profile]
    assert (result.unquantized, any("weight_scale" in name for name in tensors_in(tmp_path))) == ([], profile != "none")
    assert error(logits(load_causal_lm(tmp_path, torch.device("cpu"))), theirs) < 0.05


@pytest.mark.parametrize("profile", ["q4", "q4z"])
@pytest.mark.system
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


@pytest.mark.parametrize("name", STACKED)
def test_transformers_loads_a_model_with_stacked_experts(tmp_path, name):
    result = quantize(save(tmp_path / "in", name), tmp_path / "out")
    assert error(logits(load(tmp_path / "out")), logits(load(tmp_path / "in"))) < 0.2
    assert any("experts" in layer for layer in result.unquantized)


def test_experts_are_quantized_without_zero_points_and_routers_not_at_all(tmp_path):
    result = quantize(tiny.causal_lm(tmp_path / "in", "mixtral", num_local_experts=4), tmp_path / "out", "q4z")
    names = {re.sub(r".*layers\.\d\.|\d\.", "", name) for name in tensors_in(tmp_path / "out")}
    assert {"block_sparse_moe.gate.weight", "self_attn.q_proj.weight_zero_point"} <= names
    assert {name.rpartition("_")[2] for name in names if "experts" in name} == {"packed", "scale", "shape"}
    assert "no zero points" in result.notes[0]
    config = json.loads((tmp_path / "out" / "config.json").read_text())
    assert "model.layers.0.block_sparse_moe.gate" in config["quantization_config"]["ignore"]


@pytest.mark.parametrize("saved", [None, ["Gemma4ForConditionalGeneration"]])
def test_the_config_names_the_class_by_which_vllm_finds_the_model(tmp_path, saved):
    configure(source := save(tmp_path / "in", "gemma4_text"), architectures=saved)
    quantize(source, tmp_path / "out", "none")
    assert json.loads((tmp_path / "out" / "config.json").read_text())["architectures"] == ["Gemma4ForCausalLM"]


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


@pytest.mark.parametrize("name", ["mixtral", "gemma3", "mistral3"])
def test_transformers_5s_own_names_give_the_same_artifact(tmp_path, name):
    if name in WRAPPERS:
        usual, other = save(tmp_path / "a", name), save(tmp_path / "b", name, save_original_format=False)
    else:
        usual, other = tiny.causal_lm(tmp_path / "a", name), tiny.causal_lm(tmp_path / "b", name)
        rewrite(other, lambda _: load(usual).to(torch.bfloat16).state_dict())
    assert tensors_in(usual).keys() != tensors_in(other).keys()
    quantize(usual, tmp_path / "first", "q4")
    quantize(other, tmp_path / "second", "q4")
    assert same_tensors(tmp_path / "first", tmp_path / "second")
