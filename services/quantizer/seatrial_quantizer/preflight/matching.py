"""Finds each of the architecture's tensors in a checkpoint, and refuses one that disagrees with its config."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from transformers import PreTrainedModel

from seatrial_common.errors import SubmissionError
from seatrial_quantizer.preflight.architecture import Slot
from seatrial_quantizer.preflight.headers import FLOATS, ITEM_BYTES, StoredTensor
from seatrial_quantizer.preflight.survey import already_quantized

_NUMBER = re.compile(r"\.\d+\.")
# What torch.compile and DistributedDataParallel add, and where transformers 4 and 5 keep a wrapper's text tower.
_PREFIXES = (
    (re.compile(r"^(_orig_mod\.|module\.)+"), ""),
    (re.compile(r"^(model\.)?language_model\.(?=lm_head\.)"), ""),
    (re.compile(r"^(model\.)?(language|text)_model\.(model\.)?"), "model."),
)
_MISMATCH = "Upload the config that was saved with these weights."


def by_plain_name(stored: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    plain = {}
    for name, tensor in stored.items():
        for prefix, replacement in _PREFIXES:
            name = prefix.sub(replacement, name)
        plain[name] = tensor
    return plain


def match(
    model: PreTrainedModel, slots: Sequence[Slot], stored: Mapping[str, StoredTensor]
) -> dict[Slot, StoredTensor]:
    """Leaves out what the architecture has no place for, such as a vision tower or buffers that old versions saved."""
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
            raise SubmissionError(
                "missing_tensor", f"The checkpoint has no tensor {slot.name}.", "Upload all of the weights."
            )
        if tensor.dtype not in (FLOATS if state[slot.parameter].is_floating_point() else ITEM_BYTES):
            raise already_quantized(f"{tensor.name} is {tensor.dtype}")
        if tensor.shape != slot.shape:
            raise _mismatch(tensor, slot.shape)
        matched[slot] = tensor
    _refuse_extras(model, stored, {tensor.name for tensor in matched.values()})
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


def _refuse_extras(model: PreTrainedModel, stored: Mapping[str, StoredTensor], used: set[str]) -> None:
    """A merge that adds layers or biases and keeps the old config would load, and lose them in silence."""
    kinds = {_NUMBER.sub(".", name) for name in used}
    spare = model._keys_to_ignore_on_load_unexpected or ()
    for name in (tensor.name for tensor in stored.values() if tensor.name not in used):
        sibling = name.removesuffix("bias") + "weight"
        if (_NUMBER.sub(".", name) in kinds or sibling in used) and not any(re.search(each, name) for each in spare):
            message = f"The checkpoint has {name}, for which config.json has no place."
            raise SubmissionError("config_mismatch", message, _MISMATCH)


def _mismatch(tensor: StoredTensor, shape: Sequence[int]) -> SubmissionError:
    message = f"{tensor.name} has shape {list(tensor.shape)}, but config.json implies {list(shape)}."
    return SubmissionError("config_mismatch", message, _MISMATCH)
