"""The preflight's word on GPUs, for models of real sizes whose weights are only headers."""

import json
import math

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from seatrial_common.errors import SubmissionError
from seatrial_quantizer.preflight.checks import run_preflight
from seatrial_quantizer.request import QuantizeRequest, Target
from tests.support import tiny
from tests.support.families import STACKED, save

SMALL_24B = {"hidden_size": 5120, "intermediate_size": 32768, "num_hidden_layers": 40, "vocab_size": 131072}
SMALL_24B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "sliding_window": None}
QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28, "vocab_size": 152064}
QWEN_7B |= {"num_attention_heads": 28, "num_key_value_heads": 4}
MODELS = {
    "24b": ("mistral", SMALL_24B),
    "7b": ("qwen2", QWEN_7B),
    "gemma": ("gemma2", {"num_hidden_layers": 26}),
    "odd-experts": ("mixtral", {"num_hidden_layers": 1, "intermediate_size": 1000, "num_local_experts": 2}),
    "odd": ("llama", {**QWEN_7B, "intermediate_size": 128 * 43}),
}


@pytest.fixture
def preflight(hub, tmp_path):
    def put(name):
        """The file is sparse."""
        (folder := tmp_path / name).mkdir(exist_ok=True)
        (config := AutoConfig.for_model(MODELS[name][0], **MODELS[name][1])).save_pretrained(folder)
        tiny.tokenizer().save_pretrained(folder)
        with torch.device("meta"):
            shapes = {
                key: list(each.shape) for key, each in AutoModelForCausalLM.from_config(config).state_dict().items()
            }
        header, end = {}, 0
        for key, shape in shapes.items():
            header[key] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
        with (folder / "model.safetensors").open("wb") as file:
            file.write(len(text := json.dumps(header).encode()).to_bytes(8, "little") + text)
            file.truncate(file.tell() + end)
        hub.repos[f"org/{name}"] = folder
        return f"org/{name}"

    def preflight(name, profile, gibibytes, gpus=1, job_gpus=1, capability=None, server=None, **options):
        target = Target(engine="vllm", num_gpus=gpus, job_gpus=job_gpus, gpu_memory=gibibytes and gibibytes * 2**30)
        target = target.model_copy(update={"capability": capability, **(server or {})})
        return run_preflight(
            QuantizeRequest(source=put(name), destination="", profile=profile, target=target, **options)
        )

    return preflight


@pytest.mark.parametrize(
    ("name", "profile", "gibibytes", "gpus", "words", "remedy"),
    [
        ("24b", "s0", 24, 1, "24.9 for the weights", "with profile q4z, or on a hardware profile with num_gpus 2."),
        ("24b", "none", 48, 1, "0.7 for keys and values of 4160", "with profile s0, or on"),
        ("24b", "none", 4, 1, "on its GPU", "with profile q4z on a hardware profile with num_gpus 8."),
        ("24b", "q4", 1, 1, "In q4", "on hardware whose GPUs have more memory."),
        ("7b", "s0", None, 8, "28 attention heads do not divide over 8", "on a hardware profile with num_gpus 1."),
        ("odd", "q4", 80, 2, "43 groups of 128 weights", "with profile s0, or on a hardware profile with num_gpus 1."),
    ],
)
def test_what_will_not_run_is_refused_with_what_would(preflight, hub, name, profile, gibibytes, gpus, words, remedy):
    with pytest.raises(SubmissionError, match=words) as refusal:
        preflight(name, profile, gibibytes, gpus)
    assert remedy in refusal.value.remedy
    assert hub.weight_bytes_sent() < 2**22


@pytest.mark.parametrize(
    ("profile", "gibibytes", "gpus"), [("q4z", 24, 1), ("s0", 24, 2), ("s0", 48, 1), ("none", None, 1)]
)
def test_those_remedies_pass(preflight, profile, gibibytes, gpus):
    assert preflight("24b", profile, gibibytes, gpus).source_bytes > 47e9


@pytest.mark.parametrize(
    ("name", "profile", "works", "fails", "remedy"),
    [
        ("7b", "w8a8", 9.0, 10.0, "with profile s0"),
        ("7b", "nvfp4", 7.5, 7.0, "on other GPUs"),
        ("7b", "none", 7.5, 7.0, "on other GPUs"),
        ("gemma", "s0", 8.0, 7.5, "with profile none"),
        ("odd-experts", "s0", 8.0, 9.0, "with profile none"),
    ],
)
def test_a_profile_is_refused_for_gpus_that_lack_its_kernels(preflight, name, profile, works, fails, remedy):
    preflight(name, profile, 80, capability=works)
    with pytest.raises(SubmissionError, match=f"compute capability {fails}") as refusal:
        preflight(name, profile, 80, capability=fails)
    assert refusal.value.remedy == f"Submit it {remedy}."


def test_a_family_that_vllm_runs_in_float32_needs_twice_the_memory(preflight):
    preflight("gemma", "none", 10, capability=8.0)
    with pytest.raises(SubmissionError, match=r"12\.8 for the weights"):
        preflight("gemma", "none", 10, capability=7.5)


def test_a_shared_servers_slots_for_adapters_count(preflight):
    """An adapter of rank 64 on all of this model's projections has 161 million parameters, and there are 4 slots."""
    preflight("7b", "s0", 11, server={"max_adapter_rank": 64})
    with pytest.raises(SubmissionError, match=r"1\.3 for adapters") as refusal:
        preflight("7b", "s0", 11, server={"max_adapter_rank": 64, "shares_server": True})
    assert "with dedicated: true" in refusal.value.remedy


def test_a_reward_model_counts(preflight, hub, models):
    hub.repos["org/reward"] = models / "reward"
    size = (models / "reward" / "model.safetensors").stat().st_size
    assert preflight("7b", "s0", 24, reward_repo="org/reward").reward_bytes == size
    with pytest.raises(SubmissionError, match="for the reward model"):
        preflight("7b", "s0", 8, reward_repo="org/reward")


def test_calibration_is_sized_where_it_runs(preflight):
    on_gpu, on_host = (preflight("24b", "q4", 80, job_gpus=count, calibrate=True).quantize_memory for count in (1, 0))
    assert on_gpu < 8e9 < 30e9 < on_host
    with pytest.raises(SubmissionError, match="Calibration needs at least 1") as refusal:
        preflight("24b", "q4", 12, gpus=2, calibrate=True)
    assert "calibrate: false" in refusal.value.remedy


@pytest.mark.parametrize("name", STACKED)
def test_experts_that_vllm_cannot_load_quantized_are_refused_only_for_it(name, tmp_path):
    def preflight(profile, engine):
        target = Target(engine=engine, num_gpus=1, job_gpus=1, gpu_memory=None)
        return run_preflight(QuantizeRequest(source=str(tmp_path), destination="", profile=profile, target=target))

    save(tmp_path, name)
    with pytest.raises(SubmissionError, match="vLLM cannot load") as refusal:
        preflight("q4", "vllm")
    assert refusal.value.remedy == "Submit it with profile none."
    assert preflight("none", "vllm").identity != preflight("q4", "embedded").identity


def test_a_share_of_a_gpu_has_room_for_the_weights_and_a_whole_context(preflight):
    needs = preflight("7b", "s0", 80, server={"shares_server": True, "max_adapter_rank": 32}).gpu_needs
    assert needs.cache == 28 * 2 * 4 * 128 * 2 * (65536 + 4096)
    assert 3 / 16 < needs.server / (0.95 * 80 * 2**30) <= 4 / 16, "docs/concepts/gpus.md says a quarter"
    assert preflight("24b", "s0", 80).gpu_needs.cache == 40 * 2 * 8 * 128 * 2 * (131072 + 4096)
    assert preflight("odd-experts", "none", 80).gpu_needs is None
