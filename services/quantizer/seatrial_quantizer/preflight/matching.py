"""Finds each of the architecture's tensors in a checkpoint, and refuses one that disagrees with its config."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from transformers import PreTrainedModel

from seatrial_common.errors import SubmissionError
from seatrial_quantizer.preflight.architecture import Slot
from seatrial_quantizer.preflight.encodings import already_quantized
from seatrial_quantizer.preflight.headers import FLOATS, ITEM_BYTES, StoredTensor
from seatrial_quantizer.preflight.selection import join_names
from seatrial_quantizer.preflight.tensor_names import WRAPPER, plain_name

_NUMBER = re.compile(r"\.\d+\.")
_ADAPTER = re.compile(r"\.(lora_\w+|modules_to_save|ia3_l)\b")
_DERIVED = re.compile(
    r"(inv_freq|_cached|(attn|attention)\.(masked_)?bias|mask|position_ids|_extra_state|zero_point|_amax"
    r"|\.(input|output|activation|[qkv]|kv|prob)_(global_)?scale(_ub)?)$"
)
"""Buffers that a model computes, and what only the activations' quantization needs."""
_MISMATCH = "Upload the config that was saved with these weights."


def by_plain_name(stored: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Key tensors by their names without wrappers' prefixes. Unmerged adapters and clashing names are refused."""
    plain: dict[str, StoredTensor] = {}
    for name, tensor in stored.items():
        if _ADAPTER.search(name):
            message = f"The checkpoint has {name}: its adapter was saved with it, and not merged."
            raise SubmissionError("unmerged_adapter", message, "Call `merge_and_unload()`, and save the model again.")
        first = plain.setdefault(plain_name(name), tensor)
        if replace(first, name=tensor.name) != tensor:
            message = f"The checkpoint has both {first.name} and {tensor.name}."
            raise SubmissionError("ambiguous_checkpoint", message, "Save the model again, without its wrapper.")
    return plain


def without_trainer_prefix(slots: Sequence[Slot], stored: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Remove the prefix, such as `policy.`, under which a trainer's module held the model."""
    sample = slots[len(slots) // 2].name
    prefixes = [name.removesuffix(sample) for name in stored if f".{name}".endswith(f".{sample}")]
    if len(prefixes) > 1 and all(prefixes):
        message = f"The checkpoint holds several models, under {join_names(sorted(prefixes))}"
        raise SubmissionError(
            "ambiguous_checkpoint", f"{message.removesuffix('.')}.", "Save one with `save_pretrained`."
        )
    return {name.removeprefix(prefixes[0]): each for name, each in stored.items()} if len(prefixes) == 1 else stored


def notes_on(matched: Mapping[Slot, StoredTensor], stored: Mapping[str, StoredTensor], is_tower: bool) -> list[str]:
    """Return notes on the tensors that were renamed or left out. The plan has its own note for dropped towers."""
    notes = []
    for slot, tensor in matched.items():
        if WRAPPER.search(tensor.name) or (not is_tower and tensor.name.endswith(f".{slot.name}")):
            notes = [f"A wrapper's names were taken off: {tensor.name} is {slot.name}, and so on."]
    places = {(tensor.file, tensor.offset) for tensor in matched.values()}
    blocks = _blocks_of(matched.values())
    unused = [each.name for each in stored.values() if (each.file, each.offset) not in places]
    if kinds := sorted({_NUMBER.sub(".N.", name) for name in unused if not is_tower or name.startswith(blocks)}):
        notes.append(f"The model has no use for {join_names(kinds)}, which the artifact leaves out.")
    return notes


def match(
    model: PreTrainedModel, slots: Sequence[Slot], stored: Mapping[str, StoredTensor]
) -> dict[Slot, StoredTensor]:
    """Return the stored tensor for each slot.

    Tensors that the architecture has no place for, such as a vision tower or old buffers, are left out.
    """
    state = model.state_dict()
    tied = model.all_tied_weights_keys
    found = {slot: _find(model, slot, stored) for slot in slots}
    by_parameter = {slot.parameter: slot for slot in slots}
    for copy, original in ((by_parameter[copy], by_parameter[original]) for copy, original in tied.items()):
        first = found[original]
        second = found[copy]
        found[original] = first or second  # Either one may be the one that was saved.
        if not (first and second) or (first.file, first.offset) == (second.file, second.offset):
            del found[copy]
    matched = {}
    for slot, tensor in found.items():
        if tensor is None:
            raise _missing(model, slot, found, stored)
        if tensor.dtype not in (FLOATS if state[slot.parameter].is_floating_point() else ITEM_BYTES):
            raise already_quantized(f"{tensor.name} is {tensor.dtype}")
        if tensor.shape != slot.shape:
            raise _mismatch(tensor, slot.shape)
        matched[slot] = tensor
    _refuse_extras(model, stored, matched)
    return matched


def _find(model: PreTrainedModel, slot: Slot, stored: Mapping[str, StoredTensor]) -> StoredTensor | None:
    for name in (slot.name, slot.name.removeprefix(f"{model.base_model_prefix}.")):
        if name in stored:
            return stored[name]
    tensor = stored.get(slot.parameter)  # transformers 5 can also save under its own names.
    if tensor is None or slot.first_row is None:
        return tensor
    shape = tuple(model.get_parameter(slot.parameter).shape)
    if tensor.shape != shape or tensor.strides or tensor.dtype not in FLOATS:
        raise _mismatch(tensor, shape)
    return replace(tensor, shape=(shape[0] * shape[1], shape[2])).rows(slot.first_row, slot.shape[0])


def _missing(
    model: PreTrainedModel, slot: Slot, found: Mapping[Slot, StoredTensor | None], stored: Mapping[str, StoredTensor]
) -> SubmissionError:
    message = f"The checkpoint has no tensor {slot.name}."
    lacking = sum(tensor is None for tensor in found.values())
    if lacking == 1 and model.get_submodule(slot.parameter.rpartition(".")[0]) is model.get_output_embeddings():
        remedy = "If the head is the embeddings, set tie_word_embeddings in config.json. Otherwise upload it."
        return SubmissionError("missing_tensor", message, remedy)
    taken = {tensor.name for tensor in found.values() if tensor}
    if len(others := [each.name for each in stored.values() if each.name not in taken]) > max(1, lacking // 2):
        message += f" It has {len(others)} that a {model.config.model_type} model lacks, such as {others[-1]}."
        return SubmissionError("config_mismatch", message, f"{_MISMATCH} Or save them under transformers' names.")
    return SubmissionError("missing_tensor", message, "Upload all of the weights.")


def _blocks_of(tensors: Iterable[StoredTensor]) -> tuple[str, ...]:
    return tuple({each.name[: found.end()] for each in tensors if (found := _NUMBER.search(each.name))})


def _refuse_extras(
    model: PreTrainedModel, stored: Mapping[str, StoredTensor], matched: Mapping[Slot, StoredTensor]
) -> None:
    """Refuse trained tensors for which the config has no place.

    A merge that adds layers, norms or biases and keeps the old config would otherwise load, and silently lose them.
    """
    used = {tensor.name for tensor in matched.values()}
    kinds = {_NUMBER.sub(".", name) for name in used}
    blocks = _blocks_of(matched.values())
    spare = model._keys_to_ignore_on_load_unexpected or ()
    for plain, name in ((plain, tensor.name) for plain, tensor in stored.items() if tensor.name not in used):
        is_trained = name.startswith(blocks) and not _DERIVED.search(name)
        belongs = is_trained or _NUMBER.sub(".", name) in kinds or name.removesuffix("bias") + "weight" in used
        if belongs and not any(re.search(each, plain) for each in spare):
            message = f"The checkpoint has {name}, for which config.json has no place."
            raise SubmissionError("config_mismatch", message, _MISMATCH)


def _mismatch(tensor: StoredTensor, shape: Sequence[int]) -> SubmissionError:
    message = f"{tensor.name} has shape {list(tensor.shape)}, but config.json implies {list(shape)}."
    return SubmissionError("config_mismatch", message, _MISMATCH)
