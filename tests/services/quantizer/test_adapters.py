"""An adapter does what it does in peft, merged or not, or is refused by name."""

import json
import shutil
from contextlib import asynccontextmanager

import pytest
import torch
from safetensors.torch import load_file, save_file

from seatrial_common.errors import SubmissionError
from seatrial_quantizer.adapters.repos import request_for_base
from seatrial_quantizer.blockwise.job import measure_artifact
from seatrial_quantizer.preflight import checkpoint
from seatrial_quantizer.preflight.checks import pin_request
from seatrial_quantizer.preflight.job import preflight_repo
from seatrial_quantizer.request import QuantizeRequest, Target
from tests.support import families, tiny
from tests.support.adapters import save_adapter, stored
from tests.support.artifacts import TOKENS, configure, error, load, logits, quantize, rewrite
from tests.support.serving import opened

TARGET = Target(engine="embedded", num_gpus=0, job_gpus=0, gpu_memory=None, max_adapter_rank=16)
CONFIG = "adapter_config.json"
EVERY_LAYER = {"target_modules": "all-linear"}

UNMERGED = {
    "plain": {},
    "every layer": EVERY_LAYER,
    **{name: {"target_modules": [f"{name}_proj"]} for name in ("k", "o", "gate", "up", "down")},
    "one block": {"layers_to_transform": [1], "layers_pattern": "layers"},
    "a pattern of targets": {"target_modules": r".*\.0\.mlp\.\w+_proj"},
    "rslora": {"use_rslora": True, "r": 16},
    "patterns": {
        **EVERY_LAYER,
        "rank_pattern": {"k_proj": 3, r"1\.mlp.up_proj": 12},
        "alpha_pattern": {"^.*o_proj": 5},
    },
    "bin": {"saving": {"safe_serialization": False}},
}
MERGED = {
    "DoRA": {**EVERY_LAYER, "use_dora": True},
    "rank is 24": {"r": 24},
    "whole of lm_head": {"modules_to_save": ["lm_head"]},
    "whole of model.embed_tokens": {"modules_to_save": ["embed_tokens"]},
    "whole of model.layers": {"modules_to_save": ["input_layernorm"]},
    "new tokens": {"tokens": 280},
    "changes model.embed_tokens": {"target_modules": ["embed_tokens", "q_proj"]},
    "changes lm_head": {"target_modules": ["lm_head"]},
}


def request_for(source, **more):
    usual = {"destination": "", "profile": "none", "merge_adapter": False, "target": TARGET}
    return QuantizeRequest(source=str(source), **usual | more)


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    root = tmp_path_factory.mktemp("bases")
    return {
        tied: tiny.causal_lm(root / str(tied), dtype=torch.float32, tie_word_embeddings=tied) for tied in (False, True)
    }


@asynccontextmanager
async def served(base, adapter, scratch):
    async with opened(base, adapter=stored(adapter, scratch / "stored")) as predictor:
        yield predictor


async def assert_scores_as(predictor, reference):
    """A prompt goes through torch's product, and a short one through the kernel."""
    for prompt in (TOKENS[0], TOKENS[1, :9]):
        scores = await predictor.engine.score(prompt.tolist(), 0, predictor.tenant)
        wanted = logits(reference, prompt[None])[0, :-1].log_softmax(-1).gather(1, prompt[1:, None])[:, 0]
        assert [chance for chance, _ in scores] == pytest.approx(wanted.tolist(), abs=1e-4)


@pytest.mark.parametrize("kind", UNMERGED)
async def test_it_is_served_beside_its_base_as_peft_runs_it(bases, tmp_path, kind):
    reference = save_adapter(tmp_path / "adapter", bases[False], **UNMERGED[kind])
    assert error(logits(reference), logits(load(bases[False]))) > 0.02
    found = preflight_repo(request_for(tmp_path / "adapter"))
    assert (found.identity, found.adapter.notes) == (preflight_repo(request_for(bases[False])).identity, [])
    async with served(bases[False], tmp_path / "adapter", tmp_path) as predictor:
        await assert_scores_as(predictor, reference)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_one_in_half_precision_is_read_exactly(bases, tmp_path, dtype):
    save_adapter(tmp_path / "adapter", bases[False], lora_alpha=8)
    with_tensors(tmp_path / "adapter", lambda all: {name: each.to(dtype) for name, each in all.items()})
    stored(tmp_path / "adapter", tmp_path / "out")
    given, kept = (load_file(tmp_path / folder / "adapter_model.safetensors") for folder in ("adapter", "out"))
    torch.testing.assert_close(kept, {name: each.float() for name, each in given.items()}, atol=0, rtol=0)


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "mistral", "gemma2", "gemma3_text", "phi3"])
async def test_so_it_is_on_each_family(tmp_path, family):
    base = families.save(tmp_path / "base", family)
    reference = save_adapter(tmp_path / "adapter", base, **EVERY_LAYER)
    assert preflight_repo(request_for(tmp_path / "adapter")).adapter.identity
    async with served(base, tmp_path / "adapter", tmp_path) as predictor:
        await assert_scores_as(predictor, reference)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("kind", [*MERGED, "patterns", "bin"])
def test_it_is_merged_as_peft_runs_it(bases, tmp_path, monkeypatch, kind, tied):
    monkeypatch.setattr(checkpoint, "SLICE_BYTES", 5000)
    reference = save_adapter(tmp_path / "adapter", bases[tied], **(MERGED | UNMERGED)[kind])
    found = preflight_repo(request := request_for(tmp_path / "adapter", merge_adapter=kind in UNMERGED))
    assert (found.adapter.identity, pin_request(request, found).merge_adapter) == (None, True)
    assert kind in UNMERGED or kind in found.adapter.notes[0]
    assert "was merged" in " ".join(quantize(tmp_path / "adapter", tmp_path / "out", "none").notes)
    assert error(logits(load(tmp_path / "out")), logits(reference)) < 1e-5


@pytest.mark.parametrize(("family", "targets"), [("gpt2", ["c_attn"]), ("gpt_neox", ["query_key_value"])])
def test_one_for_another_family_is_merged(tmp_path, family, targets):
    base = tiny.causal_lm(tmp_path / "base", family, torch.float32)
    reference = save_adapter(tmp_path / "adapter", base, target_modules=targets)
    assert preflight_repo(request_for(tmp_path / "adapter")).adapter.identity is None
    quantize(tmp_path / "adapter", tmp_path / "out", "none")
    assert error(logits(load(tmp_path / "out")), logits(reference)) < 1e-5


@pytest.mark.parametrize("merged", [False, True])
def test_fidelity_is_against_the_adapter_on_the_sources_base(bases, store, tmp_path, merged):
    save_adapter(tmp_path / "adapter", bases[False], spread=0.2, **EVERY_LAYER)
    request = request_for(tmp_path / "adapter", profile="s0", destination=store.uri("out/"), merge_adapter=merged)
    request = pin_request(request, preflight_repo(request))
    quantize((request if merged else request_for_base(request)).source, request.destination)
    whole = quantize(tmp_path / "adapter", tmp_path / "whole", "none", fidelity=True).fidelity
    found = measure_artifact(request)
    assert found.source_perplexity == pytest.approx(whole.source_perplexity, rel=1e-4)
    assert 0 < found.kl_divergence < 0.01


@pytest.mark.parametrize("saved_as", ["chat_template.jinja", "tokenizer_config.json"])
async def test_its_own_tokenizer_and_template_win(bases, tmp_path, saved_as):
    save_adapter(folder := tmp_path / "adapter", bases[False])
    (tokenizer := tiny.tokenizer()).add_tokens(["<ahoy>"])
    tokenizer.chat_template = "<ahoy>{{ messages[0].content }}"
    tokenizer.save_pretrained(folder, save_jinja_files=saved_as.endswith("jinja"))
    async with served(bases[False], folder, tmp_path) as predictor:
        assert predictor.vocabulary.encode_exactly("<ahoy>") == [258]
        assert predictor.formats.for_chat().mentions("<ahoy>")


def with_tensors(folder, change):
    save_file(change(load_file(folder / "adapter_model.safetensors")), folder / "adapter_model.safetensors")


def of_a_4_bit_copy(folder):
    copy = folder.with_name("base")
    rewrite(copy, lambda all: {**all, "model.layers.0.mlp.up_proj.weight.absmax": torch.ones(4)})
    configure(copy, quantization_config={"quant_method": "bitsandbytes"})


REFUSALS = [
    ("unsupported_adapter", "PREFIX_TUNING", {"peft_type": "PREFIX_TUNING"}),
    ("unsupported_adapter", "pissa", {"init_lora_weights": "pissa_niter_4"}),
    ("unsupported_adapter", "trainable_token_indices", {"trainable_token_indices": [3]}),
    ("unsupported_adapter", "use_next_lora", {"use_next_lora": True}),
    ("not_causal_lm", "SEQ_CLS", {"task_type": "SEQ_CLS"}),
    ("invalid_config", "r:", {"r": "eight"}),
    ("adapter_mismatch", "not whole", {"use_dora": True}),
    *(
        ("base_not_found", "base_repo", {"base_model_name_or_path": it})
        for it in ("/mnt/llama", "./out", "C:\\m", None)
    ),
    ("repo_not_found", "base_repo", {"base_model_name_or_path": "models/llama"}),
    ("already_quantized", "base_repo", of_a_4_bit_copy),
    ("adapter_only", "base_repo", {"base_model_name_or_path": "org/adapter"}),
    ("no_weights", "no tensor", lambda it: with_tensors(it, lambda _: {})),
    ("no_weights", "adapter_model.bin", lambda it: (it / "adapter_model.safetensors").unlink()),
    (
        "adapter_mismatch",
        "layers.7.",
        lambda it: with_tensors(it, lambda all: {name.replace(".1.", ".7."): each for name, each in all.items()}),
    ),
    (
        "adapter_mismatch",
        "not whole",
        lambda it: with_tensors(it, lambda all: {name: each for name, each in all.items() if "lora_A" in name}),
    ),
    ("adapter_mismatch", "[64, 96]", lambda it: tiny.causal_lm(it.with_name("base"), hidden_size=96, head_dim=16)),
]


@pytest.fixture
def on_the_hub(bases, hub, tmp_path):
    hub.repos |= {"org/base": shutil.copytree(bases[False], tmp_path / "base"), "org/adapter": tmp_path / "adapter"}
    save_adapter(tmp_path / "adapter", bases[False])
    configure(tmp_path / "adapter", CONFIG, base_model_name_or_path="org/base")
    return tmp_path / "adapter"


@pytest.mark.parametrize(("code", "words", "damage"), REFUSALS, ids=[f"{each[0]}-{each[1]}" for each in REFUSALS])
def test_it_is_refused_before_any_download(on_the_hub, hub, code, words, damage):
    damage(on_the_hub) if callable(damage) else configure(on_the_hub, CONFIG, **damage)
    with pytest.raises(SubmissionError) as refusal:
        preflight_repo(request_for("org/adapter", roots=[]))
    assert (refusal.value.code, words in refusal.value.message + refusal.value.remedy) == (code, True), refusal.value
    assert hub.weight_bytes_sent() < 10_000


def test_base_repo_goes_before_the_config_and_is_pinned(on_the_hub, hub):
    configure(on_the_hub, CONFIG, base_model_name_or_path="/mnt/llama")
    found = preflight_repo(request_for("org/adapter", base_repo="org/base"))
    assert (found.adapter.base_commit, found.identity) == (hub.commit, preflight_repo(request_for("org/base")).identity)
    with pytest.raises(SubmissionError, match="has no adapter_config"):
        preflight_repo(request_for("org/base", base_repo="org/base"))


def test_a_private_base_is_not_reached_through_an_adapter(on_the_hub, hub):
    hub.tokens["org/base"] = "another's"
    with pytest.raises(SubmissionError, match="The adapter's base is org/base"):
        preflight_repo(request_for("org/adapter"))


def test_one_that_has_diverged_or_belies_its_config_is_not_stored(on_the_hub, tmp_path):
    configure(on_the_hub, CONFIG, r=4)
    with pytest.raises(SubmissionError, match="the rank 4, and its tensors have 8"):
        stored("org/adapter", tmp_path / "out")
    with_tensors(on_the_hub, lambda all: {name: each / 0 for name, each in all.items()})
    with pytest.raises(SubmissionError, match="NaN or Inf"):
        stored("org/adapter", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_manifest_names_both_commits(on_the_hub, hub, tmp_path):
    quantize("org/adapter", tmp_path / "out", "q4", calibrate=True, calibration_tokens=512)
    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert [manifest[key] for key in ("source", "base_repo", "base_commit")] == ["org/adapter", "org/base", hub.commit]
