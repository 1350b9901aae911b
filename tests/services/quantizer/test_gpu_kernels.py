"""What vLLM's GPU kernels ask of an artifact. The rules follow the source of vLLM 0.35, under model_executor/layers."""

import json

import pytest
import torch

from seatrial_common.contract.profiles import Profile
from seatrial_common.errors import SubmissionError
from seatrial_models.schemes import dequantize, quantize_rows, scheme_of
from seatrial_quantizer.preflight.checks import run_preflight
from seatrial_quantizer.request import QuantizeRequest, Target
from tests.support.artifacts import error, load, logits, quantize
from tests.support.families import save
from tests.support.vllm_kernels import TAKE_NEGATIVE_SCALES, dense_kernel, expert_kernel

CAPABILITIES = (7.0, 7.5, 8.0, 8.6, 8.9, 9.0, 10.0, 10.3, 12.0)
QUANTIZED = [profile for profile in Profile if profile is not Profile.NONE]
SHAPES = {  # The family, the hidden size and the MLP's width.
    "dense": ("llama", 256, 384),
    "dense in groups of 32": ("llama", 192, 288),
    "experts": ("mixtral", 256, 384),
    "experts that no group divides": ("mixtral", 256, 336),
    "experts too narrow for Marlin": ("mixtral", 192, 384),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    def saved(family, hidden, width):
        shape = {"hidden_size": hidden, "intermediate_size": width, "head_dim": 64, "num_hidden_layers": 1}
        return save(tmp_path_factory.mktemp(family), family, shape)

    return {name: saved(*shape) for name, shape in SHAPES.items()}


@pytest.fixture(scope="module")
def mixtral(sources):
    return sources["experts"]


def on_gpus(count, capability=None):
    return Target(engine="vllm", num_gpus=count, job_gpus=0, gpu_memory=None, capability=capability)


def kernels(artifact, model, capability, gpus=1):
    """Return the kernels that vLLM picks for the artifact's dense layers and for any experts."""
    family, hidden, width = SHAPES[model]
    groups = list(json.loads((artifact / "config.json").read_text())["quantization_config"]["config_groups"].values())
    dense = {dense_kernel(groups[0], shape, capability) for shape in ((hidden, width), (2 * width, hidden))}
    return dense | ({expert_kernel(groups[-1], hidden, width // gpus, capability)} if family == "mixtral" else set())


def is_refused(source, profile, target):
    try:
        run_preflight(QuantizeRequest(source=str(source), destination="", profile=profile, target=target))
    except SubmissionError as error:
        return error.code == "unsupported_by_gpu"
    return False


@pytest.mark.parametrize("profile", QUANTIZED)
@pytest.mark.parametrize("model", SHAPES)
def test_the_preflight_refuses_exactly_what_vllm_has_no_kernel_for(sources, tmp_path, model, profile):
    quantize(sources[model], tmp_path, profile, target=on_gpus(1))
    picked = {each: kernels(tmp_path, model, each) for each in CAPABILITIES}
    without = [each for each in CAPABILITIES if None in picked[each]]
    assert [each for each in CAPABILITIES if is_refused(sources[model], profile, on_gpus(1, each))] == without
    if model != "experts that no group divides":
        assert without == ([7.0, 10.0, 10.3, 12.0] if profile is Profile.W8A8 else [7.0])
    if profile in (Profile.Q4, Profile.Q4Z):  # Calibration may make their scales negative.
        assert set().union(*picked.values()) - {None} <= TAKE_NEGATIVE_SCALES


def test_int8_experts_are_in_groups_that_divide_over_the_gpus(mixtral, tmp_path):
    quantize(mixtral, tmp_path, "s0", target=on_gpus(2))
    assert [each for each in CAPABILITIES if None in kernels(tmp_path, "experts", each, gpus=2)] == [7.0]
    assert error(logits(load(tmp_path)), logits(load(mixtral))) < 0.08


def test_experts_in_other_groups_are_another_artifact(mixtral):
    request = QuantizeRequest(source=str(mixtral), destination="", profile="s0")
    one, two = (run_preflight(request.model_copy(update={"target": on_gpus(count)})).identity for count in (1, 2))
    assert one != two


def after_deep_gemm(weight):
    """The weights after `requant_weight_ue8m0_inplace` (quantization/utils/fp8_utils.py)."""
    blocks = weight.view(len(weight) // 128, 128, -1, 128)
    scales = 2 ** (blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-4) / 448).log2().ceil()
    return ((blocks / scales).to(torch.float8_e4m3fn).float() * scales).view(weight.shape)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_fp8_blocks_survive_vllms_second_quantization(dtype):
    weight = torch.randn(512, 512, generator=torch.Generator().manual_seed(0)) * torch.logspace(-3, 1, 512)
    weight[:128, :128] = 0
    stored = dequantize(quantize_rows(weight.to(dtype), scheme_of(Profile.FP8_BLOCK, None)), 8)
    assert torch.equal(after_deep_gemm(stored), stored)
    assert (stored - weight).norm() < 0.03 * weight.norm()
