"""A real vLLM loads a tiny artifact of each family in each profile, and predicts as transformers does from it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch

from seatrial_common.contract.profiles import Profile
from seatrial_common.errors import SubmissionError
from seatrial_quantizer.request import Target
from tests.support.artifacts import TOKENS, load, logits, quantize, tensors_in
from tests.support.families import FAMILIES, STACKED, WRAPPERS, save
from tests.support.vllm import NO_FOUR_BIT_KERNEL

SHAPE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "initializer_range": 0.05}
"""The least that vLLM's kernels take."""
WIDER = (
    "global_head_dim",
    "moe_intermediate_size",
    "shared_expert_intermediate_size",
    "intermediate_size_mlp",
    "hidden_size_per_layer_input",
)

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def vllm():
    python = Path(os.environ["VLLM_UNDER_TEST"]).with_name("python")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, Path(__file__).with_name("loader.py")], **pipes) as process:

        def ask(folder):
            names = " ".join(tensors_in(folder))
            only_load = "experts" in names and "weight_scale" in names and not torch.cuda.is_available()
            asked = {"folder": str(folder), "prompt": TOKENS[0].tolist(), "only_load": only_load}
            print(json.dumps(asked), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def source_of(name, folder):
    own = WRAPPERS[name][1] if name in WRAPPERS else (FAMILIES | STACKED)[name]
    shape = {**SHAPE, **{key: 128 for key in WIDER if key in own}}
    if "rope_parameters" in own:
        shape["rope_parameters"] = {**own["rope_parameters"], "mrope_section": [12, 10, 10]}
    return save(folder, name, shape)


@pytest.mark.parametrize("profile", Profile)
@pytest.mark.parametrize("name", [*FAMILIES, *WRAPPERS, *STACKED])
def test_vllm_reads_it_as_transformers_does_or_the_preflight_refuses_it(vllm, name, profile, tmp_path):
    source, artifact = source_of(name, tmp_path / "source"), tmp_path / "artifact"
    for_vllm = Target(engine="vllm", num_gpus=1, job_gpus=0, gpu_memory=None)
    if name in STACKED and profile is not Profile.NONE:
        with pytest.raises(SubmissionError, match="vLLM cannot load"):
            quantize(source, artifact, profile, target=for_vllm)
        quantize(source, artifact, profile)
        is_quantized = "quantization_config" in (artifact / "config.json").read_text()
        assert not is_quantized or "error" in vllm(artifact), "it could be let through"
        return
    quantize(source, artifact, profile, target=for_vllm)
    said = vllm(artifact)
    if NO_FOUR_BIT_KERNEL in said.get("error", ""):
        pytest.skip("vLLM's CPU build has loaded it, and needs AVX-512 to run it.")
    assert "error" not in said, said
    if said:
        wanted = logits(load(artifact))[0, :-1].log_softmax(-1).gather(1, TOKENS[0, 1:, None])[:, 0]
        assert float((wanted.new_tensor(said["chances"]) - wanted).abs().mean()) < 0.15
