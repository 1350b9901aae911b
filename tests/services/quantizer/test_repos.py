"""Repos as people's tools save them: what is taken, and what is refused before any weights are fetched."""

import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceTrainer

from seatrial_common.errors import FinalError, SubmissionError
from seatrial_quantizer import texts
from seatrial_quantizer.preflight.checks import run_preflight
from seatrial_quantizer.preflight.subfolders import open_source
from seatrial_quantizer.request import QuantizeRequest
from tests.support import tiny
from tests.support.artifacts import configure, error, load, logits, pickle_weights, quantize, rewrite, same_tensors

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture
def source(models, tmp_path, hub):
    hub.repos["org/model"] = shutil.copytree(models / "tiny", tmp_path / "source")
    return tmp_path / "source"


def shard(folder):
    (folder / "model.safetensors").unlink()
    tiny.causal_lm(folder, max_shard_size="50KB")


def pickle_in_shards(folder):
    shard(folder)
    index = folder / "model.safetensors.index.json"
    for path in folder.glob("*.safetensors"):
        torch.save(load_file(path), folder / f"pytorch_{path.stem}.bin")
        path.unlink()
    renamed = index.read_text().replace('"model-', '"pytorch_model-').replace(".safetensors", ".bin")
    index.rename(folder / "pytorch_model.bin.index.json").write_text(renamed)


def as_views(tensors):
    """One transposed, and all cut from one flat buffer, as sharded training leaves them."""
    flat = torch.cat([each.flatten() for each in tensors.values()]).split([each.numel() for each in tensors.values()])
    views = {name: part.view_as(tensors[name]) for name, part in zip(tensors, flat, strict=True)}
    return {**views, UP: tensors[UP].T.contiguous().T}


def as_transformers_4(folder):
    config = json.loads((folder / "config.json").read_text())
    config |= {"torch_dtype": config.pop("dtype"), "rope_theta": config.pop("rope_parameters")["rope_theta"]}
    (folder / "config.json").write_text(json.dumps({**config, "rope_scaling": None, "transformers_version": "4.41.0"}))
    template = (folder / "chat_template.jinja").read_text()
    configure(folder, "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", chat_template=template)
    (folder / "chat_template.jinja").unlink()
    rewrite(folder, lambda tensors: {**tensors, "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)})


def with_only_sentencepiece(folder):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    with (folder / "tokenizer.model").open("wb") as file:
        options = {"vocab_size": 200, "model_type": "bpe", "minloglevel": 2}
        SentencePieceTrainer.train(sentence_iterator=iter(texts.held_out().splitlines()), model_writer=file, **options)


SAVED_AS = {
    "sentencepiece": with_only_sentencepiece,
    "shards": shard,
    "shards without their index": lambda it: (shard(it), (it / "model.safetensors.index.json").unlink()),
    "bin": pickle_weights,
    "bin in shards": pickle_in_shards,
    "bin of views": lambda it: pickle_weights(it, as_views),
    "bin of parameters": lambda it: pickle_weights(it, lambda all: {n: torch.nn.Parameter(t) for n, t in all.items()}),
    "transformers 4": as_transformers_4,
    "a config with a BOM": lambda it: (it / "config.json").write_text((it / "config.json").read_text(), "utf-8-sig"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_however_it_was_saved_the_artifact_is_the_same(source, models, tmp_path, way):
    SAVED_AS[way](source)
    assert quantize("org/model", tmp_path / "out", "q4z", fidelity=True).fidelity.tokens == 8 * 255
    quantize(models / "tiny", tmp_path / "clean", "q4z")
    assert same_tensors(tmp_path / "out", tmp_path / "clean")
    assert error(logits(load(tmp_path / "out")), logits(load(tmp_path / "clean"))) == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("profile", ["q4z", "s0", "t0"])
def test_each_precision_with_tied_embeddings_and_an_odd_padded_vocabulary(tmp_path, dtype, profile):
    source = tiny.causal_lm(tmp_path / "in", dtype=dtype, tie_word_embeddings=True, vocab_size=301)
    reference = logits(load(source))
    pickle_weights(source, lambda tensors: {**tensors, "lm_head.weight": tensors["model.embed_tokens.weight"]})
    quantize(source, tmp_path / "out", profile)
    assert error(logits(load(tmp_path / "out")), reference) < 0.35
    assert "lm_head" not in (tmp_path / "out" / "model.safetensors.index.json").read_text()


def renamed(folder, change):
    rewrite(folder, lambda tensors: {change(name): each for name, each in tensors.items()})


def with_tensor(folder, name):
    rewrite(folder, lambda tensors: {**tensors, name: torch.ones(16)})


def one_file_beside_an_old_index(folder):
    shard(folder)
    index = (folder / "model.safetensors.index.json").read_text()
    tiny.causal_lm(folder)
    (folder / "model.safetensors.index.json").write_text(index)


def shards_beside_an_old_file(folder):
    shard(folder)
    save_file({UP: torch.zeros(128, 64)}, folder / "model.safetensors")


def shards_beside_one_file_and_no_index(folder):
    shards_beside_an_old_file(folder)
    (folder / "model.safetensors.index.json").unlink()


LEFTOVERS = {
    "out of date": one_file_beside_an_old_index,
    "not model.safetensors": shards_beside_an_old_file,
    "_orig_mod.": lambda it: renamed(it, lambda name: f"_orig_mod.{name}"),
    "module.": lambda it: renamed(it, lambda name: f"module.{name}"),
    "policy.": lambda it: renamed(it, lambda name: f"policy.{name}"),
    "_checkpoint_wrapped_module.": lambda it: renamed(
        it, lambda n: n.replace(".mlp", "._checkpoint_wrapped_module.mlp")
    ),
    "base_model.model.": lambda it: renamed(it, lambda name: f"base_model.model.{name}"),
    "v_head": lambda it: with_tensor(it, "v_head.summary.weight"),
    "quantization_config": lambda it: configure(it, quantization_config={"quant_method": "bitsandbytes"}),
    "use_cache": lambda it: configure(it, use_cache=False),
    "adapter is not applied": lambda it: (it / "adapter_config.json").write_text("{}"),
}


@pytest.mark.parametrize("words", LEFTOVERS)
@pytest.mark.parametrize("profile", ["none", "s0"])
def test_a_leftover_changes_nothing_but_the_notes(source, models, tmp_path, words, profile):
    LEFTOVERS[words](source)
    assert words in " ".join(quantize(source, tmp_path / "out", profile).notes)
    assert quantize(models / "tiny", tmp_path / "clean", profile).notes == []
    assert same_tensors(tmp_path / "out", tmp_path / "clean")
    assert (tmp_path / "out" / "config.json").read_text() == (tmp_path / "clean" / "config.json").read_text()


def test_a_head_that_was_trained_apart_from_its_embeddings_is_untied(source, tmp_path):
    reference = logits(load(source))
    configure(source, tie_word_embeddings=True)
    assert "tie" in " ".join(quantize(source, tmp_path / "out", "none").notes)
    assert error(logits(load(tmp_path / "out")), reference) == 0
    assert json.loads((tmp_path / "out" / "config.json").read_text())["tie_word_embeddings"] is False


@pytest.mark.parametrize("place", ["folder", "hub", "s3"])
def test_a_subfolder_is_taken_with_the_tokenizer_above_it(source, models, store, tmp_path, place):
    (source / "run" / "checkpoint-500").mkdir(parents=True)
    for name in ("config.json", "model.safetensors"):
        (source / name).rename(source / "run" / "checkpoint-500" / name)
    store.ensure_bucket(prefix := store.uri("trained"))
    for path in (each for each in source.rglob("*") if each.is_file()):
        store.put(f"{prefix}/{path.relative_to(source)}", path.read_bytes())
    repo = {"folder": source, "hub": "org/model", "s3": prefix}[place]
    for subfolder, words in ((None, "has a config in run/checkpoint-500"), ("run/checkpoint-5", "checkpoint-5")):
        with pytest.raises(SubmissionError, match=words):
            quantize(repo, tmp_path / "out", subfolder=subfolder)
    result = quantize(repo, tmp_path / "out", subfolder="run/checkpoint-500", fidelity=True)
    quantize(models / "tiny", tmp_path / "clean")
    assert result.notes == ["The tokenizer is the one at the top of the repo."]
    assert open_source(str(repo), None, subfolder="run/checkpoint-500").private == (place != "hub")
    assert same_tensors(tmp_path / "out", tmp_path / "clean")


def test_leftovers_are_never_downloaded(source, hub, tmp_path):
    leftovers = {"consolidated.safetensors", "optimizer.pt", "training_args.bin", "pytorch_model.bin", "model.gguf"}
    for name in (*leftovers, "adapter_config.json"):
        (source / name).write_text("{}")
    quantize("org/model", tmp_path / "out")
    assert not [path for path in hub.requests if path.rpartition("/")[2] in leftovers]


def only(folder, name):
    (folder / "model.safetensors").rename(folder / name)


def cut(path):
    os.truncate(path, path.stat().st_size - 1000)


class Planted:
    def __reduce__(self):
        return os.mkdir, ("planted",)


REFUSALS = [
    ("no_weights", "model.safetensors", lambda it: only(it, "consolidated.safetensors")),
    ("invalid_file", "adapter_config.json", lambda it: only(it, "adapter_config.json")),
    ("gguf_only", "GGUF", lambda it: only(it, "model.Q4_0.gguf")),
    ("missing_config", "config.json", lambda it: (it / "config.json").unlink()),
    ("missing_tokenizer", "tokenizer", lambda it: (it / "tokenizer.json").unlink()),
    ("invalid_tokenizer", "tokenizer", lambda it: (it / "tokenizer.json").write_text("{")),
    ("invalid_file", "config.json", lambda it: (it / "config.json").write_text("{")),
    ("invalid_config", "1000", lambda it: configure(it, num_hidden_layers=10**9)),
    ("missing_shard", "00002-of", lambda it: (shard(it), next(it.glob("model-00002-*")).unlink())),
    ("corrupt_weights", "model.safetensors", lambda it: (it / "model.safetensors").write_bytes(b"\x10" * 100)),
    ("lfs_pointer", "LFS", lambda it: (it / "model.safetensors").write_text("version https://git-lfs.github.com/")),
    ("truncated_file", "model.safetensors", lambda it: cut(it / "model.safetensors")),
    ("truncated_file", "pytorch_model.bin", lambda it: (pickle_weights(it), cut(it / "pytorch_model.bin"))),
    ("config_mismatch", "[128, 64]", lambda it: configure(it, intermediate_size=256)),
    ("config_mismatch", "layers.1.", lambda it: configure(it, num_hidden_layers=1)),
    ("config_mismatch", "lm_head.bias", lambda it: rewrite(it, lambda all: {**all, "lm_head.bias": torch.ones(264)})),
    ("missing_tensor", UP, lambda it: rewrite(it, lambda all: {n: t for n, t in all.items() if n != UP})),
    ("not_causal_lm", "Classification", lambda it: configure(it, architectures=["LlamaForSequenceClassification"])),
    ("not_causal_lm", "T5", lambda it: configure(it, model_type="t5", architectures=["T5ForConditionalGeneration"])),
    ("needs_remote_code", "mine", lambda it: configure(it, model_type="mine", auto_map={"AutoConfig": "m.Config"})),
    ("unknown_architecture", "mine", lambda it: configure(it, model_type="mine")),
    ("already_quantized", "qweight", lambda it: renamed(it, lambda name: name.replace("proj.weight", "proj.qweight"))),
    ("unmerged_adapter", "lora_A", lambda it: with_tensor(it, UP.replace("weight", "lora_A.default.weight"))),
    ("config_mismatch", "q_norm", lambda it: with_tensor(it, "model.layers.0.self_attn.q_norm.weight")),
    ("ambiguous_checkpoint", "several saves", shards_beside_one_file_and_no_index),
    ("ambiguous_checkpoint", "module.", lambda it: with_tensor(it, f"module.{UP}")),
    ("no_weights", "merge-weights", lambda it: only(it, "__0_0.distcp")),
    ("already_quantized", "I8", lambda it: rewrite(it, lambda all: {**all, UP: all[UP].to(torch.int8)})),
    ("unsafe_pickle", "mkdir", lambda it: pickle_weights(it, lambda all: {**all, "extra": Planted()})),
    ("unsafe_pickle", "epoch", lambda it: pickle_weights(it, lambda all: {**all, "epoch": 3})),
    ("unsafe_pickle", "1.6", lambda it: pickle_weights(it, _use_new_zipfile_serialization=False)),
    ("context_too_short", "512", lambda it: configure(it, max_position_embeddings=512)),
    ("too_large", "limit", lambda it: rewrite(it, lambda all: {**all, "vision": torch.ones(10**6)})),
]


@pytest.mark.parametrize(("code", "words", "damage"), REFUSALS, ids=[f"{each[0]}-{each[1]}" for each in REFUSALS])
def test_the_preflight_refuses_it(source, hub, store, tmp_path, monkeypatch, code, words, damage):
    monkeypatch.chdir(tmp_path)
    damage(source)
    for destination in (tmp_path / "out", store.uri("out")):
        with pytest.raises(SubmissionError) as refusal:
            quantize("org/model", destination, context=1088, max_bytes=10**6)
        assert (refusal.value.code, words in refusal.value.message + refusal.value.remedy) == (code, True), (
            refusal.value.message
        )
    assert ([path.name for path in tmp_path.iterdir()], store.objects_and_uploads(store.uri(""))) == (["source"], [])
    if not (source / "pytorch_model.bin").exists():  # A zip's directory is searched for in its last 64 KiB.
        assert hub.weight_bytes_sent() < 10_000


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("lm_head.weight", {}), (UP, {"profile": "q4", "calibrate": True})]
    + [(UP, {"profile": profile}) for profile in ("q4", "q4z", "t0", "none")],
    ids=str,
)
def test_a_tensor_that_is_not_finite_is_named_and_nothing_is_left(source, store, tmp_path, name, options, value):
    rewrite(source, lambda all: {**all, name: all[name].index_fill(0, torch.tensor(3), float(value))})
    for destination in (tmp_path / "out", store.uri("out")):
        with pytest.raises(SubmissionError, match=f"{name} holds NaN or Inf"):
            quantize(source, destination, shard_bytes=60_000, calibration_tokens=256, **options)
    assert (not (tmp_path / "out").exists(), store.objects_and_uploads(store.uri(""))) == (True, [])


def test_a_gated_repo_is_refused_although_its_listing_is_open(source, hub):
    hub.gated.add("org/model")
    with pytest.raises(SubmissionError, match="is gated"):
        run_preflight(QuantizeRequest(source="org/model", destination="", profile="s0"))


def test_the_reward_repo_is_checked_and_pinned(source, hub, models):
    hub.repos["org/reward"] = models / "reward"
    request = QuantizeRequest(source=str(source), destination="", profile="s0", reward_repo="org/reward")
    assert run_preflight(request).reward_commit == hub.commit
    for repo, code in (("org/model", "not_a_classifier"), ("org/typo", "repo_not_found")):
        with pytest.raises(SubmissionError, match=f"reward_repo: {repo}") as refusal:
            run_preflight(request.model_copy(update={"reward_repo": repo}))
        assert refusal.value.code == code


def test_a_repos_code_is_neither_run_nor_passed_on(source, tmp_path):
    (source / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    configure(source, auto_map={"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"})
    configure(source, "tokenizer_config.json", auto_map={"AutoTokenizer": ["mine.Tokenizer", None]})
    quantize(source, tmp_path / "out", fidelity=True)
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "out" / "mine.py").exists()
    assert "auto_map" not in (tmp_path / "out" / "config.json").read_text()


def test_a_destination_that_holds_anything_is_left_alone(source, tmp_path):
    with pytest.raises(FinalError, match="not empty"):
        quantize(source, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]
