"""Decides from the architecture which tensors are kept, and how each is quantized. This part needs torch."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from seatrial_models.configs import Json, parse_json
from seatrial_models.files import Files
from seatrial_models.layout import CONFIG
from seatrial_models.loading import load_tokenizer
from seatrial_models.schemes import Scheme, quantization_config
from seatrial_quantizer.adapters.changes import vocabulary_size
from seatrial_quantizer.adapters.merging import MergedFiles
from seatrial_quantizer.preflight.architecture import (
    Slot,
    loads_experts_separately,
    projections,
    routers_of,
    skeleton,
    slots_of,
    text_config,
)
from seatrial_quantizer.preflight.assignment import assign_schemes
from seatrial_quantizer.preflight.expansion import ExpandedFiles
from seatrial_quantizer.preflight.fit import stacked_experts
from seatrial_quantizer.preflight.headers import StoredTensor
from seatrial_quantizer.preflight.matching import by_plain_name, match, notes_on, without_trainer_prefix
from seatrial_quantizer.preflight.pickles import read_pickle
from seatrial_quantizer.preflight.repo import Repo, refuse_short_context
from seatrial_quantizer.preflight.stale_config import compare_tied_tensors, corrected
from seatrial_quantizer.request import QuantizeRequest


@dataclass(frozen=True)
class Entry:
    """One tensor of the artifact: where it belongs, where it is read from, and its scheme if it is quantized."""

    slot: Slot
    stored: StoredTensor
    scheme: Scheme | None = None

    @property
    def divisor(self) -> tuple[str, int] | None:
        """The key of its global scale in NVFP4. vLLM takes one global scale for all the layers that it fuses."""
        return self.slot.fusion if self.scheme and self.scheme.is_fp4 else None


@dataclass(frozen=True)
class Plan:
    """Everything that is decided about an artifact before its weights are read."""

    model: PreTrainedModel
    """The model on the meta device, without weights."""
    config: Json
    entries: list[Entry]
    group_size: int | None
    unquantized: list[str]
    """The layers that the profile was meant for and does not fit."""
    notes: list[str]
    source: Files
    """What the entries are read from."""


def open_tokenizer(config: Json, companions: Mapping[str, bytes]) -> PreTrainedTokenizerBase:
    """Load the tokenizer from just the files that the artifact will have."""
    if (generation := companions.get("generation_config.json")) is not None:
        parse_json("generation_config.json", generation)
    with tempfile.TemporaryDirectory() as folder:
        for name, data in {**companions, CONFIG: json.dumps(config).encode()}.items():
            Path(folder, name).write_bytes(data)
        return load_tokenizer(Path(folder))


def notes_on_tokenizer(tokenizer: PreTrainedTokenizerBase, model: PreTrainedModel) -> list[str]:
    notes = []
    if not tokenizer.chat_template:
        notes.append("The repo has no chat template, so the chat route uses the submission's formatter.")
    if (extra := len(tokenizer) - model.config.get_text_config().vocab_size) > 0:
        notes.append(f"The tokenizer has {extra} tokens without an embedding. A prompt that has one is refused.")
    return notes


def make_plan(repo: Repo, request: QuantizeRequest) -> Plan:
    repo = repo.with_pickles_listed(read_pickle)
    source: Files = ExpandedFiles(repo.files, repo.encoded) if repo.encoded else repo.files
    config, notes = corrected(text_config(repo.config), repo)
    is_tower = "text_config" in repo.config and "text_config" not in config
    notes = [*(["Only the text tower is kept."] if is_tower else []), *repo.notes, *notes]
    stored = by_plain_name(repo.tensors or {})
    if is_tower and not any(name.startswith("lm_head.") for name in stored):
        config["tie_word_embeddings"] = repo.config.get("tie_word_embeddings", True)  # The wrapper owns the head.
    if repo.adapter and request.merge_adapter:
        source = merging = MergedFiles(source, repo.adapter, changes := repo.changes())
        stored |= merging.tensors
        config |= {"vocab_size": size} if (size := vocabulary_size(changes)) else {}
        notes.append(f"The adapter was merged into {repo.files.repo}.")
    model = skeleton(config)
    refuse_short_context(model.config.to_dict(), request.context)
    slots = slots_of(model)
    matched = match(model, slots, stored := without_trainer_prefix(slots, stored))
    copies, trained_apart = compare_tied_tensors(model, matched, source)
    if trained_apart:
        config["tie_word_embeddings"] = False
        model = skeleton(config)
        notes.append("config.json ties the head to the embeddings, but the two differ. They were untied.")
    else:
        matched = {slot: tensor for slot, tensor in matched.items() if slot not in copies}
    notes += notes_on(matched, stored, is_tower)

    quantizable, unreadable = projections(model)
    candidates = [slot for slot in matched if slot.parameter in quantizable]
    readable = [slot for slot in candidates if slot.parameter not in unreadable and len(slot.shape) == 2]
    scheme, schemes, scheme_notes = assign_schemes(readable, request)
    notes += scheme_notes
    is_for_vllm = request.target and request.target.engine == "vllm"
    if schemes and is_for_vllm and any(len(slot.shape) == 3 for slot in candidates):
        raise stacked_experts(request.profile)
    if schemes and loads_experts_separately(model):
        schemes = {}
        notes.append("Nothing was quantized: transformers could then not load this model's stacked experts.")
    if scheme and schemes:
        config = {**config, "quantization_config": _description(model, slots, schemes, scheme)}
    return Plan(
        model=model,
        config=config,
        entries=[Entry(slot, tensor, schemes.get(slot)) for slot, tensor in matched.items()],
        group_size=scheme.group_size if scheme and schemes else None,
        unquantized=[slot.name.removesuffix(".weight") for slot in candidates if scheme and slot not in schemes],
        notes=notes,
        source=source,
    )


def _description(model: PreTrainedModel, slots: list[Slot], schemes: Mapping[Slot, Scheme], scheme: Scheme) -> Json:
    """Return the artifact's `quantization_config`.

    It ignores a layer under both names: transformers uses the name in the model, and vLLM the saved one.
    """
    layers = {name for name, module in model.named_modules() if isinstance(module, nn.Linear)} | routers_of(model)
    ignore: dict[str, None] = {}
    for slot in (slot for slot in slots if slot not in schemes and slot.name.endswith(".weight")):
        if slot.parameter.removesuffix(".weight") in layers:
            ignore |= dict.fromkeys(name.removesuffix(".weight") for name in (slot.name, slot.parameter))
    return quantization_config(scheme, list(ignore), next((each for each in schemes.values() if each != scheme), None))
