"""Which of a repo's files make up the model. No other is downloaded, and no code is ever among them."""

import re
from dataclasses import dataclass

from seatrial_common.errors import SubmissionError
from seatrial_models.configs import parse_json
from seatrial_models.files import Files

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"

# In transformers' own order of preference.
_CHECKPOINTS = ("model.safetensors", INDEX, "pytorch_model.bin", "pytorch_model.bin.index.json")
_SHARD = re.compile(r"model-\d+-of-(\d+)\.safetensors")
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "tekken.json", "vocab.json", "vocab.txt", "spiece.model")
_COMPANIONS = (
    *_VOCABULARIES,
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "merges.txt",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spm.model",
    "tokenizer_config.json",
)


@dataclass(frozen=True)
class Selection:
    weights: list[str]
    index: str | None
    companions: list[str]
    """Copied byte for byte."""

    @property
    def pickled(self) -> bool:
        return not self.weights[0].endswith(".safetensors")

    @property
    def names(self) -> list[str]:
        return [CONFIG, *self.companions, *([self.index] if self.index else []), *self.weights]


def select_files(source: Files) -> Selection:
    names = source.names
    repo = source.repo
    checkpoint = next((name for name in _CHECKPOINTS if name in names), None)
    loose = [] if checkpoint else sorted(filter(_SHARD.fullmatch, names))  # Shards whose index was left behind.
    if not (checkpoint or loose):
        raise _no_weights(source)
    if CONFIG not in names:
        raise SubmissionError("missing_config", f"{repo} has no {CONFIG}.", "Save the model with `save_pretrained`.")
    if not names.intersection((*_VOCABULARIES, "sentencepiece.bpe.model", "spm.model")):
        raise SubmissionError("missing_tokenizer", f"{repo} has no tokenizer.", "Save it beside the weights.")
    index = checkpoint if checkpoint and checkpoint.endswith(".json") else None
    weights = _indexed(source, index) if index else [checkpoint] if checkpoint else _complete(loose)
    return Selection(weights, index, [name for name in _COMPANIONS if name in names])


def _indexed(source: Files, index: str) -> list[str]:
    weight_map = parse_json(index, source.whole(index)).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise SubmissionError("invalid_file", f"{index} has no weight_map.", "Save the model again.")
    shards = sorted({str(name) for name in weight_map.values()})
    if missing := [name for name in shards if name not in source.names]:
        raise SubmissionError("missing_shard", f"{index} names {missing[0]}, which is not there.", "Upload it.")
    return shards


def _complete(shards: list[str]) -> list[str]:
    if {int(_SHARD.sub(r"\1", name)) for name in shards} != {len(shards)}:
        message = f"There is no {INDEX}, and the {len(shards)} shards from {shards[0]} on are not one whole set."
        raise SubmissionError("missing_shard", message, "Upload the index and every shard.")
    return shards


def _no_weights(source: Files) -> SubmissionError:
    if "adapter_config.json" in source.names:
        return SubmissionError("adapter_only", f"{source.repo} holds only an adapter.", "Merge it into its base model.")
    if any(name.lower().endswith(".gguf") for name in source.names):
        return SubmissionError(
            "gguf_only", f"{source.repo} holds only GGUF files.", "Submit the repo that they were converted from."
        )
    return SubmissionError(
        "no_weights",
        f"{source.repo} has none of {', '.join(_CHECKPOINTS)}.",
        "Save the model with `save_pretrained`, at the top of the repo.",
    )
