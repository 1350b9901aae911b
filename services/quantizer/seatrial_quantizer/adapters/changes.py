"""Finds, for each of an adapter's tensors, the base's tensor that it changes. Importing this loads no torch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from seatrial_common.contract.predict import LORA_FAMILIES
from seatrial_common.errors import SubmissionError
from seatrial_quantizer.adapters.config import AdapterConfig, unsupported
from seatrial_quantizer.preflight.headers import FLOATS, StoredTensor
from seatrial_quantizer.preflight.tensor_names import plain_name

_PART = re.compile(r"(.+)\.(lora_[AB]|lora_embedding_[AB]|lora_magnitude_vector)(\.default)?(\.weight)?")
_FIELDS = {"A": "down", "B": "up", "r": "magnitude"}
_SAVED_COPY = re.compile(r"modules_to_save\.(default\.)?")
_EMBEDDINGS = re.compile(r"(?<![^.])(embed_tokens|wte|embed_in|word_embeddings)\.weight$")
_HEAD = "lm_head.weight"
_IN_A_BLOCK = re.compile(r"model\.layers\.\d+\.(self_attn|mlp)\.\w+_proj\.weight")
_REMEDY = "Name the model that it was trained on in base_repo."


@dataclass(frozen=True)
class Change:
    """An adapter's change to one tensor: `(replacement or base) + scale * up @ down`, and then DoRA's magnitude."""

    base: StoredTensor
    replacement: StoredTensor | None = None
    module: str = ""
    """The module's name, as peft's rank and alpha patterns match it."""
    down: StoredTensor | None = None
    up: StoredTensor | None = None
    magnitude: StoredTensor | None = None
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.replacement or self.base).shape

    @property
    def rank(self) -> int:
        return self.down.shape[0] if self.down else 0


def find_changes(
    config: AdapterConfig,
    adapter_tensors: Mapping[str, StoredTensor],
    base: Mapping[str, StoredTensor],
    may_be_tied: bool,
) -> dict[str, Change]:
    """Return the adapter's changes, keyed by the plain names of the base's tensors."""
    stored = {plain_name(name): tensor for name, tensor in base.items()}
    embeddings = next(filter(_EMBEDDINGS.search, stored), None)
    tied = (embeddings, _HEAD) if embeddings and may_be_tied and _HEAD not in stored else None
    stored |= {_HEAD: stored[tied[0]]} if tied else {}
    changes: dict[str, Change] = {}
    for tensor in (each for name, each in adapter_tensors.items() if ".original_module." not in name):
        part = _PART.fullmatch(tensor.name)
        base_name = plain_name(f"{part[1]}.weight" if part else _SAVED_COPY.sub("", tensor.name))
        name = next((each for each in (base_name, base_name.partition(".")[2]) if each in stored), None)
        if name is None or tensor.dtype not in FLOATS:
            raise SubmissionError(
                "adapter_mismatch", f"The adapter's {tensor.name} matches no layer of its base.", _REMEDY
            )
        change = changes.get(name) or Change(stored[name])
        if part:
            transposed = "embedding" in part[2] or (config.fan_in_fan_out and name != _HEAD)
            found = {_FIELDS[part[2][-1]]: tensor, "module": part[1].removeprefix("base_model.model.")}
            changes[name] = replace(change, **found, is_transposed=change.is_transposed or transposed)  # type: ignore[arg-type]
        else:
            changes[name] = replace(change, replacement=tensor)
    if not changes:
        raise SubmissionError(
            "no_weights", "The adapter's file holds no tensor.", "Gather its shards before saving it."
        )
    if tied and changes.keys() & set(tied):
        changes |= _as_tied(config, {name: changes.get(name) or Change(stored[name]) for name in tied})
    for name, change in changes.items():
        _refuse_misshapen(name, change, config)
    return changes


def vocabulary_size(changes: Mapping[str, Change]) -> int | None:
    """Return the new vocabulary size, if the adapter has embeddings for more or fewer tokens than its base."""
    resized = (
        change.shape[0]
        for name, change in changes.items()
        if _EMBEDDINGS.search(name) and change.shape != change.base.shape
    )
    return next(resized, None)


def reason_to_merge(changes: Mapping[str, Change], family: object, max_rank: int) -> str | None:
    """Return why the adapter cannot be served unmerged, or None if it can."""
    if vocabulary_size(changes):
        return "it has new tokens"
    if outside := [name for name, change in changes.items() if change.down and not _IN_A_BLOCK.fullmatch(name)]:
        return f"it changes {outside[0].removesuffix('.weight')}, which is no plain layer of a block"
    if whole := [name for name, change in changes.items() if change.replacement]:
        return f"it brings the whole of {whole[0]}, as modules_to_save and bias do"
    if any(change.magnitude for change in changes.values()):
        return "it is a DoRA"
    if family not in LORA_FAMILIES:
        return f"adapters are not served unmerged on {str(family)[:64]}"
    if (rank := max(change.rank for change in changes.values())) > max_rank:
        return f"its rank is {rank}, and the hardware profile takes {max_rank}"
    return None


def _as_tied(config: AdapterConfig, pair: dict[str, Change]) -> dict[str, Change]:
    """Apply peft's rules to tied embeddings and head: they stay one tensor, unless `modules_to_save` trains a copy."""
    if config.ensure_weight_tying and any(change.down for change in pair.values()):
        raise unsupported("ensure_weight_tying and LoRA on its embeddings")

    def is_a_copy(name: str) -> bool:
        return not config.ensure_weight_tying and name.removesuffix(".weight").endswith(tuple(config.modules_to_save))

    shared = next(
        (change.replacement for name, change in pair.items() if change.replacement and not is_a_copy(name)), None
    )
    return {name: replace(change, replacement=change.replacement or shared) for name, change in pair.items()}


def _refuse_misshapen(name: str, change: Change, config: AdapterConfig) -> None:
    shape = change.shape[:: -1 if change.is_transposed else 1]
    by_token = _EMBEDDINGS.search(name) or name.startswith(("lm_head.", "embed_out."))
    fits = change.shape[bool(by_token) :] == change.base.shape[bool(by_token) :]
    if change.down or change.up or change.magnitude:
        down, up = (each.shape if each else () for each in (change.down, change.up))
        fits &= len(down) == len(up) == 2 and (up[0], down[1]) == shape and up[1] == down[0] > 0
        fits &= (change.magnitude.shape if change.magnitude else None) == (shape[:1] if config.use_dora else None)
    if not fits:
        message = f"The adapter's tensors for {name} are not whole, or do not fit its shape {list(change.base.shape)}."
        raise SubmissionError("adapter_mismatch", message, _REMEDY)
    if change.magnitude and change.is_transposed:
        raise unsupported(f"DoRA on {change.module}")
