"""A checkpoint's JSON and text files give the same result however an editor has saved them."""

import hashlib
import json
import shutil

import pytest
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer, GenerationConfig

from seatrial_common.contract.base import FORMAT_VERSION
from seatrial_common.contract.profiles import Profile
from seatrial_common.errors import SubmissionError
from seatrial_models.classifier import Classifier
from seatrial_models.configs import as_utf8
from seatrial_models.loading import load_tokenizer
from seatrial_quantizer.preflight.checks import RECIPE, run_preflight
from seatrial_quantizer.request import QuantizeRequest, Target
from tests.support import tiny
from tests.support.adapters import save_adapter, stored
from tests.support.artifacts import load, quantize

EDITORS = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "Windows line ends": lambda text: text.replace("\n", "\r\n").encode(),
    "PowerShell": lambda text: (text.removesuffix("\n") + "\n").replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "blank lines": lambda text: (text + "\n\n" * text.startswith(("{\n", "#version"))).encode(),
}
CHAT = [{"role": "user", "content": "Is the café open?"}]


def resaved(source, folder, editor):
    for path in shutil.copytree(source, folder).iterdir():
        if path.suffix in (".json", ".jinja", ".txt"):
            path.write_bytes(EDITORS[editor](path.read_text()))
    return folder


def prompt_from(folder):
    return AutoTokenizer.from_pretrained(folder).apply_chat_template(CHAT, return_dict=False)


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return tiny.causal_lm(tmp_path_factory.mktemp("sharded"), max_shard_size="200KB")


@pytest.mark.parametrize(
    ("editor", "profile"), [*((each, "none") for each in EDITORS), *(("PowerShell", each) for each in Profile)]
)
def test_the_artifact_loads_and_gives_the_same_prompt(sharded, tmp_path, editor, profile):
    quantize(resaved(sharded, tmp_path / "in", editor), out := tmp_path / "out", profile)
    load(out)
    assert GenerationConfig.from_pretrained(out) == GenerationConfig.from_pretrained(sharded)
    assert prompt_from(out) == prompt_from(sharded)


@pytest.mark.parametrize("editor", EDITORS)
def test_a_tokenizer_of_vocabulary_and_merges_gives_the_same_tokens(sharded, tmp_path, editor):
    clean = shutil.copytree(sharded, tmp_path / "clean", ignore=shutil.ignore_patterns("tokenizer*"))
    tokens = [*sorted(ByteLevel.alphabet()), "th", "the", "<|endoftext|>"]
    (clean / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (clean / "merges.txt").write_text("#version: 0.2\nt h\nth e\n")
    (clean / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    quantize(resaved(clean, tmp_path / "in", editor), tmp_path / "out", "none")
    assert AutoTokenizer.from_pretrained(tmp_path / "out").tokenize("the thin") == ["the", "Ġ", "th", "i", "n"]


@pytest.mark.parametrize("editor", ["byte order mark", "PowerShell"])
def test_an_adapter_and_its_base_may_both_be_resaved(models, tmp_path, editor):
    save_adapter(tmp_path / "clean", models / "tiny")
    tiny.tokenizer().save_pretrained(tmp_path / "clean")
    adapter = resaved(tmp_path / "clean", tmp_path / "adapter", editor)
    base = str(resaved(models / "tiny", tmp_path / "base", editor))
    quantize(adapter, tmp_path / "merged", "none", base_repo=base)
    stored(adapter, tmp_path / "apart", base_repo=base)
    load(tmp_path / "merged")
    assert prompt_from(tmp_path / "merged") == prompt_from(tmp_path / "apart") == prompt_from(models / "tiny")


@pytest.mark.parametrize("editor", EDITORS)
def test_a_reward_model_gives_the_same_rewards(models, hub, tmp_path, monkeypatch, editor):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    hub.repos["org/reward"] = resaved(models / "reward", tmp_path / "reward", editor)
    ours, clean = Classifier("org/reward"), Classifier(str(models / "reward"))
    assert ours.rewards(["Hello"]) == clean.rewards(["Hello"])
    assert ours.tokenizer.apply_chat_template(CHAT) == clean.tokenizer.apply_chat_template(CHAT)


def test_a_folder_that_is_served_as_it_is_gives_the_same_prompt(models, tmp_path):
    tokenizer = load_tokenizer(resaved(models / "tiny", tmp_path / "in", "byte order mark"))
    assert tokenizer.apply_chat_template(CHAT, return_dict=False) == prompt_from(models / "tiny")


def preflight(source, **options):
    return run_preflight(QuantizeRequest(source=source, destination="", profile="none", **options))


@pytest.mark.parametrize(
    ("name", "editor", "is_cleaned"),
    [
        ("config.json", "byte order mark", True),
        ("generation_config.json", "PowerShell", True),
        ("chat_template.jinja", "byte order mark", True),
        ("merges.txt", "blank lines", True),
        ("config.json", "Windows line ends", False),
        ("config.json", "blank lines", False),
        ("README.txt", "byte order mark", False),
    ],
)
def test_only_a_source_that_needs_cleaning_gets_a_new_identity(models, hub, tmp_path, name, editor, is_cleaned):
    hub.repos["org/model"] = source = shutil.copytree(models / "tiny", tmp_path / "in")
    (source / "merges.txt").write_text("#version: 0.2\nt h\n")
    (source / "README.txt").write_text("Mine.")
    described = [["org/model", hub.commit], [FORMAT_VERSION, RECIPE, "", "none", None]]
    stored_identity = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]
    assert preflight("org/model").identity == stored_identity
    (source / name).write_bytes(EDITORS[editor]((source / name).read_text()))
    assert (preflight("org/model").identity != stored_identity) is is_cleaned


def test_an_adapter_still_shares_the_artifact_of_a_base_that_needs_cleaning(models, hub, tmp_path):
    save_adapter(tmp_path / "adapter", models / "tiny")
    hub.repos |= {"org/adapter": tmp_path / "adapter", "org/base": models / "tiny"}
    target = Target(engine="embedded", num_gpus=0, job_gpus=0, gpu_memory=None, max_adapter_rank=64)
    options = {"base_repo": "org/base", "merge_adapter": False, "target": target}
    clean = preflight("org/adapter", **options)
    hub.repos["org/base"] = resaved(models / "tiny", tmp_path / "base", "byte order mark")
    assert preflight("org/adapter", **options).identity == preflight("org/base").identity != clean.identity


def test_a_token_that_is_a_byte_order_mark_and_a_binary_vocabulary_are_kept():
    assert as_utf8("vocab.json", '{"\ufeff": 1}'.encode("utf-8-sig")) == '{"\ufeff": 1}'.encode()
    assert as_utf8("tokenizer.model", b"\xff\xfe\n") == b"\xff\xfe\n"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("config.json", '{"name": "café"}'.encode("cp1252"), "is not Unicode"),
        ("chat_template.jinja", "Café: {{ messages }}".encode("cp1252"), "is not Unicode"),
        ("tokenizer_config.json", b'{"legacy": false,}', "is not a JSON object"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_by_name(models, tmp_path, name, data, cause):
    (shutil.copytree(models / "tiny", tmp_path / "in") / name).write_bytes(data)
    with pytest.raises(SubmissionError, match=f"{name} {cause}"):
        quantize(tmp_path / "in", tmp_path / "out", "none")
