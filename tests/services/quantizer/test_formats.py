"""NVFP4, FP8 in blocks and W8A8, against compressed-tensors and transformers."""

import json
from statistics import median

import pytest
import torch
from compressed_tensors.compressors.nvfp4.helpers import pack_fp4_to_uint8
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from compressed_tensors.quantization.quant_args import FP4_E2M1_DATA

from seatrial_common.contract.inbound import parse
from seatrial_common.contract.profiles import OTHER_NAMES, Profile
from seatrial_common.contract.submission import Created
from seatrial_models import fp4
from seatrial_models.causal import load_causal_lm
from seatrial_quantizer import texts
from seatrial_quantizer.blockwise.forward import windows
from tests.support import tiny
from tests.support.artifacts import error, load, logits, quantize, rewrite, same_tensors, tensors_in
from tests.support.families import save

MOST_ERROR = {"nvfp4": 0.45, "fp8_block": 0.2, "w8a8": 0.08}
WIDE = {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64, "initializer_range": 0.05}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save(tmp_path_factory.mktemp("source"), "llama", WIDE)


def test_fp4_is_rounded_and_packed_as_the_format_does():
    values = torch.arange(-512, 512).view(8, -1) / 64
    rounded = fp4.round_(values.clone())
    assert torch.equal(rounded, FP4_E2M1_DATA.cast_to_fp4(values.clamp(-6, 6)))
    assert torch.equal(fp4.pack(rounded), pack_fp4_to_uint8(rounded))
    assert torch.equal(fp4.unpack(fp4.pack(rounded)), rounded)


@pytest.mark.parametrize(
    "name", [*(it.upper() for it in OTHER_NAMES if it not in ("fp8", "w8a16")), "FP8-Block", "W8A8"]
)
def test_a_presets_name_gives_that_preset(source, tmp_path, name):
    """Two are looser: the preset FP8 has static scales, and W8A16 has groups."""
    quantize(source, tmp_path, parse(Created, {"model_repo": "a/b", "profile": name}).profile)
    saved = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    (ours,) = QuantizationConfig.model_validate(saved).config_groups.values()
    theirs = preset_name_to_scheme(name.replace("-", "_"), ["Linear"])
    kept = {"num_bits", "type", "symmetric", "strategy", "group_size", "block_structure", "dynamic", "scale_dtype"}
    parts = {"weights": kept, "input_activations": kept}
    assert ours.model_dump(include=parts) == theirs.model_dump(include=parts)
    assert (Profile("fp8"), Profile("w8a16")) == ("t0", "s0")


@pytest.mark.parametrize("profile", MOST_ERROR)
@pytest.mark.parametrize("name", ["llama", "phi3", "gemma3", "gpt_neox", "mixtral"])
def test_transformers_and_the_predictor_load_it_and_agree_with_the_source(tmp_path, name, profile):
    source = save(tmp_path / "in", name, WIDE)
    result = quantize(source, out := tmp_path / "out", profile, shard_bytes=60_000)
    quantize(source, tmp_path / "whole", "none")
    assert error(theirs := logits(load(out)), logits(load(tmp_path / "whole"))) <= MOST_ERROR[profile]
    ours = logits(load_causal_lm(out, torch.device("cpu")))
    assert median(map(error, ours[0], theirs[0])) < 0.02  # A token may go to another expert.
    assert (result.unquantized, any("nearest" in each for each in result.notes)) == ([], name == "mixtral")


@pytest.mark.parametrize("profile", MOST_ERROR)
def test_slices_and_shards_change_nothing(source, tmp_path, monkeypatch, profile):
    quantize(source, tmp_path / "whole", profile)
    monkeypatch.setattr("seatrial_quantizer.preflight.checkpoint.SLICE_BYTES", 5000)
    quantize(source, tmp_path / "sliced", profile, shard_bytes=1000)
    assert same_tensors(tmp_path / "whole", tmp_path / "sliced")


@pytest.mark.parametrize("size", [0, 1e-3, 1e3])
def test_fused_layers_share_a_global_scale_whatever_their_sizes(tmp_path, size):
    source = save(tmp_path / "in", "llama")
    rewrite(source, lambda tensors: {name: it * size if "k_proj" in name else it for name, it in tensors.items()})
    quantize(source, tmp_path / "out", "nvfp4", shard_bytes=1000)
    stored = tensors_in(tmp_path / "out")
    assert len({float(stored[f"model.layers.0.self_attn.{each}_proj.weight_global_scale"]) for each in "qkv"}) == 1
    before, after = (load(each).state_dict() for each in (source, tmp_path / "out"))
    assert all((after[name] - it).norm() <= 0.1 * it.norm() for name, it in before.items())


def test_a_model_without_whole_blocks_gets_a_scale_for_each_channel(models, tmp_path):
    result = quantize(models / "tiny", tmp_path / "blocks", "fp8_block")
    quantize(models / "tiny", tmp_path / "channels", "t0")
    assert same_tensors(tmp_path / "blocks", tmp_path / "channels")
    assert "as in t0" in result.notes[0]


@pytest.mark.parametrize("profile", ["t0", "fp8_block", "w8a8"])
def test_fidelity_counts_the_activations_as_transformers_simulates_them(tmp_path, profile):
    source = tiny.causal_lm(tmp_path / "in", "llama", torch.float32, **WIDE)
    measured = quantize(source, tmp_path / "out", profile, fidelity=True).fidelity
    ids = windows(texts.held_out(), tiny.tokenizer(), load(source), texts.FIDELITY_TOKENS)
    models = load(source), load(tmp_path / "out", dequantize=False), load(tmp_path / "out")
    theirs, *ours = (logits(each, ids)[:, :-1].log_softmax(-1) for each in models)
    simulated, of_the_weights = (float((theirs.exp() * (theirs - each)).sum(-1).mean()) for each in ours)
    assert (measured.with_activations, measured.kl_divergence) == (True, pytest.approx(simulated, rel=0.05))
    assert simulated > 1.3 * of_the_weights


@pytest.mark.parametrize("profile", ["nvfp4", "w8a8"])
@pytest.mark.parametrize("name", ["llama", "gemma2", "mixtral"])
def test_calibration_beats_rounding(tmp_path, name, profile):
    """A few channels are far larger than the rest, as in trained models. Gemma's norms cannot be smoothed."""

    def with_outliers(name, tensor):
        if "input_layernorm" in name:
            tensor[:2] = 4
        return tensor

    source = save(tmp_path / "in", name)
    rewrite(source, lambda tensors: {key: with_outliers(key, it) for key, it in tensors.items()})
    plain = quantize(source, tmp_path / "plain", profile, fidelity=True).fidelity
    better = quantize(source, tmp_path / "better", profile, fidelity=True, calibrate=True, calibration_tokens=2048)
    assert better.fidelity.kl_divergence < 0.9 * plain.kl_divergence
    errors = [error(logits(load(tmp_path / each)), logits(load(source))) for each in ("better", "plain")]
    assert errors[0] < 2 * errors[1]
    assert all(
        bool((it.float() >= 0).all()) for key, it in tensors_in(tmp_path / "better").items() if "q_proj.weight_s" in key
    )
