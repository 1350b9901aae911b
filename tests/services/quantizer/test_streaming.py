import hashlib
import json
import threading

import pytest
import torch
from botocore.exceptions import ConnectionClosedError

from seatrial_common.errors import OutageError
from seatrial_common.storage.store import Store
from seatrial_models import ranges, streams
from seatrial_models.sources import resolve
from seatrial_quantizer.preflight import checkpoint
from seatrial_quantizer.writing import rounding, uploads
from tests.support import tiny
from tests.support.adapters import save_adapter
from tests.support.artifacts import quantize, same_tensors
from tests.support.hub import COMMIT

pytestmark = pytest.mark.usefixtures("several_threads")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its embeddings need several requests, and its shard several parts."""
    return tiny.causal_lm(tmp_path_factory.mktemp("large"), vocab_size=100_000)


@pytest.fixture
def small_slices(monkeypatch):
    for module in (checkpoint, rounding):
        monkeypatch.setattr(module, "SLICE_BYTES", 2048)


def test_a_hub_repo_goes_to_a_new_bucket_in_parts_with_the_manifest_last(hub, store, large, monkeypatch):
    hub.repos["org/large"] = large
    steps, before_manifest, put = [], [], Store.put

    def watched(self, uri, data):
        if uri.endswith("manifest.json"):
            before_manifest.extend(store.find(store.uri("out/")))
        put(self, uri, data)

    monkeypatch.setattr(Store, "put", watched)
    result = quantize("org/large", store.uri("out"), on_step=steps.append, shard_bytes=20 * 10**6)

    assert (result.artifact_uri, result.commit) == (store.uri("out/"), COMMIT)
    stored = {uri.rpartition("/")[2]: store.get(uri) for uri in before_manifest}
    manifest = json.loads(store.get(store.uri("out/manifest.json")))
    assert (manifest["format_version"], manifest["commit"], manifest["profile"]) == (1, COMMIT, "s0")
    assert manifest["files"] == {
        name: {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()} for name, data in stored.items()
    }
    assert len(set(json.loads(stored["model.safetensors.index.json"])["weight_map"].values())) == 2
    for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json", "chat_template.jinja"):
        assert stored[name] == (large / name).read_bytes()
    assert hub.weight_bytes_sent() == result.source_bytes
    assert len(steps) <= 12
    assert (steps[-1].done, steps[-1].tensors_done, steps[-1].seconds_left) == (steps[-1].total, 21, 0)


@pytest.mark.parametrize("profile", ["q4", "q4z", "s0", "t0", "none"])
def test_slices_of_rows_give_what_whole_tensors_give(tmp_path, request, profile):
    source = tiny.causal_lm(tmp_path / "in", intermediate_size=100)
    quantize(source, tmp_path / "whole", profile)
    request.getfixturevalue("small_slices")
    quantize(source, tmp_path / "sliced", profile)
    assert same_tensors(tmp_path / "whole", tmp_path / "sliced")


def test_a_slow_upload_holds_back_the_download(hub, store, large, monkeypatch):
    hub.repos["org/large"] = large
    for module, name in ((checkpoint, "SLICE_BYTES"), (rounding, "SLICE_BYTES"), (uploads, "_PART_BYTES")):
        monkeypatch.setattr(module, name, 2**16)
    stalled = threading.Event()

    def stall(*_):
        stalled.wait(1)
        stalled.set()
        raise OutageError("store_unreachable", "Planted.", "")

    monkeypatch.setattr(Store, "put_part", stall)
    with pytest.raises(OutageError):
        quantize("org/large", store.uri("out"))
    assert hub.weight_bytes_sent() < (large / "model.safetensors").stat().st_size / 3  # Socket buffers take a few MB.
    assert store.objects_and_uploads(store.uri("")) == []


@pytest.mark.parametrize(
    ("work", "most"),
    [("round", 1), ("merge", 1), ("calibrate", 5), ("measure", 5)],
)
def test_weights_are_read_in_a_few_long_ranges(hub, tmp_path, monkeypatch, small_slices, work, most):
    for module in (ranges, streams):
        monkeypatch.setattr(module, "CHUNK_BYTES", 1024)
    monkeypatch.setattr(streams, "MAX_SKIP_BYTES", 2**15)  # Less than a layer, as for a large model.
    hub.act_as_mirror()
    hub.repos["org/model"] = source = tiny.causal_lm(tmp_path / "in", num_hidden_layers=12)
    options = {
        "profile": "q4z",
        "calibrate": work == "calibrate",
        "calibration_tokens": 64,
        "fidelity": work == "measure",
    }
    if work == "merge":
        save_adapter(tmp_path / "adapter", source)
        quantize(tmp_path / "adapter", tmp_path / "out", base_repo="org/model", **options)
        quantize(tmp_path / "adapter", tmp_path / "local", base_repo=str(source), **options)
    else:
        quantize("org/model", tmp_path / "out", **options)
        quantize(source, tmp_path / "local", **options | {"fidelity": False})
    assert same_tensors(tmp_path / "out", tmp_path / "local")
    after_the_header = [start for name, start, _ in hub.sent if name == "model.safetensors" and start > 8]
    assert 1 <= len(after_the_header) <= most


def test_a_refusal_or_a_break_is_retried_from_where_it_stopped(hub, models, tmp_path, monkeypatch):
    hub.repos["org/tiny"], hub.tokens["org/tiny"] = models / "tiny", "a-private-token"
    monkeypatch.setenv("HF_TOKEN", "a-private-token")
    hub.faults = [None, None, "drop", 429, "drop", 503, *["drop"] * 9, 403]
    result = quantize("org/tiny", tmp_path / "out")
    quantize(models / "tiny", tmp_path / "clean")
    assert same_tensors(tmp_path / "out", tmp_path / "clean")
    assert (hub.faults, hub.weight_bytes_sent(), hub.tokens_at_cdn) == ([], result.source_bytes, [])


def test_a_part_that_fails_is_all_that_is_sent_again(store, large, monkeypatch):
    sent, build = [], Store.__init__

    def flaky(request, **_):
        sent.append(request.url)
        if sent.count(request.url) == 1:
            raise ConnectionClosedError(endpoint_url=request.url)

    def built(self, *arguments):
        build(self, *arguments)
        self._s3.meta.events.register("before-send.s3.UploadPart", flaky)

    monkeypatch.setattr(Store, "__init__", built)
    quantize(large, store.uri("out"))
    name, entry = next(iter(json.loads(store.get(store.uri("out/manifest.json")))["files"].items()))
    assert hashlib.sha256(store.get(store.uri(f"out/{name}"))).hexdigest() == entry["sha256"]
    assert len(sent) == 2 * len(set(sent)) == 8


def test_a_mirror_that_ignores_ranges_gives_the_same_bytes(hub, large):
    hub.repos["org/large"], hub.ignores_ranges = large, True
    wanted = (large / "model.safetensors").read_bytes()[200_000:400_000]
    assert resolve("org/large").read("model.safetensors", 200_000, 400_000) == wanted


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("calibrate", [False, True])
def test_cuda_gives_the_same_within_rounding(models, tmp_path, calibrate):
    options = {"profile": "q4z", "calibrate": calibrate, "fidelity": True}
    cpu, cuda = (quantize(models / "tiny", tmp_path / each, device=each, **options) for each in ("cpu", "cuda"))
    assert cuda.fidelity.kl_divergence == pytest.approx(cpu.fidelity.kl_divergence, rel=0.2 if calibrate else 0.01)
