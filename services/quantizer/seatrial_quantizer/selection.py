"""Which of a repo's files make up the model. No other is downloaded, and no code is ever among them."""

from dataclasses import dataclass

from seatrial_common.errors import SubmissionError
from seatrial_models.sources import Source

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "tekken.json", "vocab.json", "vocab.txt", "spiece.model")
_COMPANIONS = (
    *_VOCABULARIES,
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer_config.json",
)


@dataclass(frozen=True)
class Selection:
    source: Source
    companions: list[str]
    """Copied byte for byte."""


def select_files(source: Source) -> Selection:
    """Refuses what the listing alone shows to be unusable."""
    files, repo = source.files, source.repo
    if not files & {SINGLE, INDEX}:
        if "adapter_config.json" in files:
            raise SubmissionError("adapter_only", f"{repo} holds only an adapter.", "Merge it into its base model.")
        raise SubmissionError(
            "no_safetensors", f"{repo} has neither {SINGLE} nor {INDEX}.", "Save the model with `save_pretrained`."
        )
    if CONFIG not in files:
        raise SubmissionError("missing_config", f"{repo} has no {CONFIG}.", "Save the model with `save_pretrained`.")
    if not files.intersection(_VOCABULARIES):
        raise SubmissionError("missing_tokenizer", f"{repo} has no tokenizer.", "Save it beside the weights.")
    return Selection(source, [name for name in _COMPANIONS if name in files])
