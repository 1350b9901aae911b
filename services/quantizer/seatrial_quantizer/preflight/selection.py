"""Selects the files of a repo that make up the model. No other is downloaded, and no code is ever among them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from seatrial_common.contract.manifest import ADAPTER_CONFIG
from seatrial_common.errors import SubmissionError
from seatrial_models.configs import parse_json
from seatrial_models.files import Files
from seatrial_models.layout import COMPANIONS, CONFIG, VOCABULARIES

INDEX = "model.safetensors.index.json"

_LAYOUTS = (("model", "safetensors"), ("pytorch_model", "bin"))
"""The stem and suffix of each weight format, in transformers' order of preference."""


@dataclass(frozen=True)
class Selection:
    """The files that make up a model, with notes on how they were chosen."""

    weights: list[str]
    index: str | None
    companions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    weight_map: dict[str, str] = field(default_factory=dict)

    @property
    def pickled(self) -> bool:
        return not self.weights[0].endswith(".safetensors")

    @property
    def names(self) -> list[str]:
        return [CONFIG, *self.companions, *([self.index] if self.index else []), *self.weights]


def select_files(source: Files) -> Selection:
    names = source.names
    place = source.place
    chosen = _checkpoint(source)
    if CONFIG not in names:
        raise SubmissionError("missing_config", f"{place} has no {CONFIG}.", "Save the model with `save_pretrained`.")
    if names.isdisjoint(VOCABULARIES):
        raise SubmissionError("missing_tokenizer", f"{place} has no tokenizer.", "Save it beside the weights.")
    notes = [f"{ADAPTER_CONFIG} is beside whole weights. The adapter is not applied."] * (ADAPTER_CONFIG in names)
    return replace(chosen, companions=[name for name in COMPANIONS if name in names], notes=chosen.notes + notes)


def has_whole_weights(source: Files) -> bool:
    return any(re.fullmatch(rf"{stem}(-.+)?\.{suffix}", name) for stem, suffix in _LAYOUTS for name in source.names)


def _checkpoint(source: Files) -> Selection:
    """Choose the weight files, among what several saves may have left.

    Saving one file removes earlier shards, while saving shards leaves that file. So indexed shards are newer.
    """
    faults: list[SubmissionError] = []
    for stem, suffix in _LAYOUTS:
        single = f"{stem}.{suffix}"
        pattern = re.compile(rf"{stem}-\d+-of-(\d+)\.{suffix}")
        shards = sorted(filter(pattern.fullmatch, source.names))
        found = []
        if (index := f"{single}.index.json") in source.names:
            try:
                found = [_indexed(source, index)]
            except SubmissionError as fault:
                faults.append(fault)
        found = found or [Selection(each, None) for each in _whole_sets(shards, pattern)]
        if not (found and found[0].index) and single in source.names:
            found.append(Selection([single], None))
        if len(found) > 1:
            saves = " and ".join(each.weights[0] for each in found)
            message = f"{source.place} holds several saves, {saves}, and no index says which is meant."
            raise SubmissionError("ambiguous_checkpoint", message, "Delete the files of the earlier saves.")
        if found:
            notes = [f"{fault.message} It is out of date, and was passed over." for fault in faults]
            if unused := [name for name in (single, *shards) if name in source.names and name not in found[0].weights]:
                notes.append(
                    f"The weights are from {found[0].index or join_names(found[0].weights)}, not {join_names(unused)}."
                )
            return replace(found[0], notes=notes)
        if shards:  # An older save in the other format must not stand in for one that is half there.
            message = f"There is no {index}, and the {len(shards)} shards from {shards[0]} on are not one whole set."
            faults.append(SubmissionError("missing_shard", message, "Upload the index and every shard."))
            break
    raise faults[0] if faults else _no_weights(source)


def join_names(names: list[str], most: int = 4) -> str:
    """Join the first few names for a message, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _indexed(source: Files, index: str) -> Selection:
    weight_map = parse_json(index, source.read_file(index)).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise SubmissionError("invalid_file", f"{index} has no weight_map.", "Save the model again.")
    shards = sorted({str(name) for name in weight_map.values()})
    if missing := [name for name in shards if name not in source.names]:
        raise SubmissionError("missing_shard", f"{index} names {missing[0]}, which is not there.", "Upload it.")
    return Selection(shards, index, weight_map=weight_map)


def _whole_sets(shards: list[str], pattern: re.Pattern[str]) -> Iterator[list[str]]:
    by_count = defaultdict[int, list[str]](list)
    for name in shards:
        by_count[int(pattern.sub(r"\1", name))].append(name)
    return (names for count, names in by_count.items() if len(names) == count)


def _no_weights(source: Files) -> SubmissionError:
    place = source.place
    if ADAPTER_CONFIG in source.names:
        return SubmissionError("adapter_only", f"{place} holds only an adapter.", "Name a whole model here.")
    if folders := source.model_folders():
        message = f"{place} has no weights itself, and has a config in {join_names(folders, 8)}."
        return SubmissionError("no_weights", message, "Name the model's folder in subfolder.")
    if any(name.lower().endswith(".gguf") for name in source.names):
        return SubmissionError(
            "gguf_only", f"{place} holds only GGUF files.", "Submit the repo that they were converted from."
        )
    if any(name.endswith(".distcp") or name in ("zero_to_fp32.py", "pytorch_model_fsdp.bin") for name in source.names):
        message = f"{place} holds the state of a sharded training run, and no whole model."
        return SubmissionError("no_weights", message, "Run `accelerate merge-weights` or `zero_to_fp32.py` first.")
    usual = ", ".join(f"{stem}.{suffix}" for stem, suffix in _LAYOUTS)
    others = sorted(name for name in source.names if name.endswith((".safetensors", ".pt", ".pth", ".ckpt")))
    message = f"{place} has neither {usual} nor their shards{f', only {join_names(others)}' if others else ''}."
    return SubmissionError("no_weights", message, "Save the model with `save_pretrained`.")
