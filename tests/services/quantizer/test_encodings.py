"""Sources in FP8 and MXFP4 give the weights that transformers expands them to."""

import pytest
import torch
from transformers import AutoModelForCausalLM, FineGrainedFP8Config, Mxfp4Config

from seatrial_common.errors import SubmissionError
from seatrial_quantizer.preflight import checkpoint
from tests.support import families, tiny
from tests.support.artifacts import configure, error, load, logits, quantize, rewrite

pytestmark = pytest.mark.filterwarnings("ignore:You passed `quantization_config`")


def in_fp8_blocks(folder):
    """As DeepSeek and Qwen release theirs."""

    def encoded(name, weight):
        if "_proj" not in name:
            return {name: weight}
        scales = torch.rand(weight.shape[0] // 32, weight.shape[1] // 32) / 100 + 0.002
        values = weight / scales.repeat_interleave(32, 0).repeat_interleave(32, 1)
        return {name: values.to(torch.float8_e4m3fn), f"{name}_scale_inv": scales}

    rewrite(tiny.causal_lm(folder), lambda all: {n: t for each in all.items() for n, t in encoded(*each).items()})
    configure(folder, quantization_config={"quant_method": "fp8", "weight_block_size": [32, 32]})
    options = {"quantization_config": FineGrainedFP8Config(dequantize=True), "dtype": torch.bfloat16}
    return AutoModelForCausalLM.from_pretrained(folder, **options)


def in_fp8_channels(folder):
    """In compressed-tensors format."""
    quantize(tiny.causal_lm(folder.with_name("whole")), folder, "t0")
    return load(folder)


def in_mxfp4(folder):
    """As gpt-oss is released."""

    def encoded(name, weight):
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            return {name: weight}
        shape = (weight.shape[0], weight.shape[2], weight.shape[1] // 32)
        blocks, scales = torch.randint(256, (*shape, 16)), torch.randint(120, 123, shape)
        return {f"{name}_blocks": blocks.byte(), f"{name}_scales": scales.byte()}

    families.save(folder, "gpt_oss")
    rewrite(folder, lambda all: {n: t for each in all.items() for n, t in encoded(*each).items()})
    configure(folder, quantization_config={"quant_method": "mxfp4"})
    options = {"quantization_config": Mxfp4Config(dequantize=True), "dtype": torch.bfloat16}
    return AutoModelForCausalLM.from_pretrained(folder, **options)


@pytest.mark.parametrize("save", [in_fp8_blocks, in_fp8_channels, in_mxfp4])
@pytest.mark.parametrize("slice_bytes", [2**23, 3000])
def test_the_weights_are_those_that_transformers_reads(tmp_path, monkeypatch, save, slice_bytes):
    theirs = save(tmp_path / "source").state_dict()
    monkeypatch.setattr(checkpoint, "SLICE_BYTES", slice_bytes)
    result = quantize(tmp_path / "source", tmp_path / "out", "none")
    assert "weights were expanded first" in result.notes[0]
    for name, ours in load(tmp_path / "out").state_dict().items():
        torch.testing.assert_close(ours, theirs[name].float(), rtol=2**-7, atol=0, msg=name)


@pytest.mark.parametrize("options", [{"profile": "s0"}, {"profile": "q4", "calibrate": True}], ids=str)
def test_it_is_quantized_again_and_measured(tmp_path, options):
    reference = logits(in_fp8_blocks(tmp_path / "source").float())
    result = quantize(tmp_path / "source", tmp_path / "out", fidelity=True, calibration_tokens=512, **options)
    assert error(logits(load(tmp_path / "out")), reference) < 0.35
    assert 0 < result.fidelity.kl_divergence < 0.1


def test_fp8_weights_that_have_lost_their_scales_are_refused(tmp_path):
    in_fp8_blocks(tmp_path / "source")
    rewrite(tmp_path / "source", lambda all: {name: each for name, each in all.items() if "scale" not in name})
    with pytest.raises(SubmissionError, match="F8_E4M3"):
        quantize(tmp_path / "source", tmp_path / "out")
