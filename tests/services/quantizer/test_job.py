import hashlib
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, CompressedTensorsConfig

from seatrial_common.errors import FinalError, SubmissionError
from seatrial_common.store import Store
from seatrial_models.causal import load_causal_lm
from seatrial_quantizer.job import fulfil
from seatrial_quantizer.order import Order
from tests.support import tiny
from tests.support.hub import COMMIT

TOKENS = torch.randint(2, 258, (2, 48), generator=torch.Generator().manual_seed(0))
MOST_ERROR = {"q4": 0.4, "q4z": 0.35, "s0": 0.03, "t0": 0.12, "none": 0}
"""Relative to the logits' size. Unrelated weights give 1.4."""


def quantize(source, destination, profile="s0", **order):
    return fulfil(Order(source=str(source), destination=str(destination), profile=profile, **order), lambda *_: None)


@torch.no_grad()
def logits_by_transformers(folder):
    """transformers with compressed-tensors shares no code with the quantizer."""
    quantized = "quantization_config" in json.loads((folder / "config.json").read_text())
    options = {"quantization_config": CompressedTensorsConfig(dequantize=True)} if quantized else {}
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    assert not any(report.values()), report
    return model(TOKENS).logits


def error(logits, reference):
    return float((logits - reference).norm() / reference.norm())


@pytest.mark.filterwarnings("ignore:You passed `quantization_config`")
@pytest.mark.parametrize("profile", MOST_ERROR)
@pytest.mark.parametrize(
    "saved_as",
    [{}, {"tie_word_embeddings": True, "dtype": torch.float32, "max_shard_size": "50KB"}, {"intermediate_size": 100}],
    ids=["plain", "tied-fp32-sharded", "odd-width"],
)
def test_transformers_loads_each_profile_and_agrees_with_the_source(tmp_path, profile, saved_as):
    source = tiny.causal_lm(tmp_path / "source", **saved_as)
    result = quantize(source, tmp_path / "out", profile, shard_bytes=60_000)
    logits = logits_by_transformers(tmp_path / "out")
    assert error(logits, logits_by_transformers(source)) <= MOST_ERROR[profile]
    assert (result.bytes < 0.8 * result.source_bytes) == (profile != "none")
    with torch.no_grad():
        assert error(load_causal_lm(tmp_path / "out", torch.device("cpu"))(TOKENS).logits, logits) < 0.01


def test_a_hub_repo_goes_to_a_new_bucket_in_shards_with_the_manifest_last(hub, store, models, monkeypatch):
    hub.repos["org/tiny"] = models / "tiny"
    uploads, upload = [], Store.upload
    monkeypatch.setattr(Store, "upload", lambda self, path, uri: uploads.append(uri) or upload(self, path, uri))
    result = quantize("org/tiny", store.uri("out"), shard_bytes=100_000)

    assert (result.artifact_uri, result.commit) == (store.uri("out/"), COMMIT)
    assert uploads[-1] == store.uri("out/manifest.json")
    stored = {uri.rpartition("/")[2]: store.get(uri) for uri in store.find(result.artifact_uri)}
    manifest = json.loads(stored.pop("manifest.json"))
    assert (manifest["format_version"], manifest["commit"], manifest["profile"]) == (1, COMMIT, "s0")
    assert manifest["files"] == {
        name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in stored.items()
    }
    assert len(set(json.loads(stored["model.safetensors.index.json"])["weight_map"].values())) == 3
    for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json", "chat_template.jinja"):
        assert stored[name] == (models / "tiny" / name).read_bytes()


def configure(folder, name="config.json", **changes):
    (folder / name).write_text(json.dumps({**json.loads((folder / name).read_text()), **changes}))


def poison(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"][0, 0] = float("nan")
    save_file(tensors, folder / "model.safetensors")


DAMAGE = {
    "no_safetensors": lambda folder: (folder / "model.safetensors").unlink(),
    "missing_config": lambda folder: (folder / "config.json").unlink(),
    "missing_tokenizer": lambda folder: (folder / "tokenizer.json").unlink(),
    "invalid_file": lambda folder: (folder / "config.json").write_text("{"),
    "corrupt_weights": lambda folder: (folder / "model.safetensors").write_bytes(b"\x10" * 100),
    "config_mismatch": lambda folder: configure(folder, intermediate_size=256),
    "missing_tensor": lambda folder: configure(folder, num_hidden_layers=3),
    "not_causal_lm": lambda folder: configure(folder, architectures=["LlamaForSequenceClassification"]),
    "needs_remote_code": lambda folder: configure(folder, model_type="mine", auto_map={"AutoConfig": "mine.Config"}),
    "already_quantized": lambda folder: configure(folder, quantization_config={"quant_method": "gptq"}),
    "non_finite_weights": poison,
}


@pytest.mark.parametrize("code", DAMAGE)
def test_a_bad_model_is_refused_and_leaves_nothing(models, store, tmp_path, code):
    source = shutil.copytree(models / "tiny", tmp_path / "source")
    DAMAGE[code](source)
    for destination in (tmp_path / "out", store.uri("out")):
        with pytest.raises(SubmissionError) as refusal:
            quantize(source, destination, shard_bytes=60_000)
        assert refusal.value.code == code
    assert not (tmp_path / "out").exists()
    assert store.find(store.uri("")) == []


def test_a_config_with_fewer_layers_than_the_weights_is_refused(models, tmp_path):
    source = shutil.copytree(models / "tiny", tmp_path / "source")
    configure(source, num_hidden_layers=1)
    with pytest.raises(SubmissionError, match=r"model\.layers\.1\."):
        quantize(source, tmp_path / "out")


def test_a_repos_code_is_neither_run_nor_passed_on(models, tmp_path):
    source = shutil.copytree(models / "tiny", tmp_path / "source")
    (source / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    configure(source, auto_map={"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"})
    configure(source, "tokenizer_config.json", auto_map={"AutoTokenizer": ["mine.Tokenizer", None]})
    quantize(source, tmp_path / "out")
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "out" / "mine.py").exists()
    assert "auto_map" not in (tmp_path / "out" / "config.json").read_text()


def test_a_destination_that_holds_anything_is_left_alone(models, tmp_path):
    (tmp_path / "mine").touch()
    with pytest.raises(FinalError, match="not empty"):
        quantize(models / "tiny", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
