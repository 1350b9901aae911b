"""Decides from the architecture which tensors are kept, and which of them are quantized."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from seatrial_common.contract.submission import Profile
from seatrial_common.errors import SubmissionError
from seatrial_models.causal import causal_class
from seatrial_models.schemes import Scheme, best_group_size, scheme_of
from seatrial_quantizer.checkpoint import StoredTensor

_NUMBER = re.compile(r"\.\d+\.")


@dataclass(frozen=True)
class Plan:
    tensors: dict[str, StoredTensor]
    """By the name that the architecture gives each."""
    scheme: Scheme | None = None
    quantized: frozenset[str] = frozenset()
    """The names of the weights that the scheme is applied to."""
    ignore: tuple[str, ...] = ()
    """The linear layers that a reader must expect unquantized."""
    unquantized: tuple[str, ...] = ()
    """The layers that the profile was meant for and does not fit."""


def skeleton(config: PreTrainedConfig) -> PreTrainedModel:
    """The model with no memory behind its tensors."""
    kind = causal_class(config)
    try:
        with torch.device("meta"):
            return kind(config)
    except Exception as error:
        raise SubmissionError("invalid_config", f"config.json is not valid: {error}", "Save the model again.") from None


def make_plan(
    model: PreTrainedModel, stored: Mapping[str, StoredTensor], profile: Profile, group_size: int | None
) -> Plan:
    plan = Plan(_match(model, stored))
    linear = {name: layer for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)}
    head = model.get_output_embeddings()
    widths = {name: layer.in_features for name, layer in linear.items() if layer is not head}
    scheme = scheme_of(profile, group_size or best_group_size(widths.values()))
    if scheme is None:
        return plan
    fitting = {name for name, width in widths.items() if width % (scheme.group_size or width) == 0}
    # The format's readers do not load a quantized Conv1D, which is what GPT-2 is built of.
    convolutions = [name for name, layer in model.named_modules() if isinstance(layer, Conv1D)]
    return replace(
        plan,
        scheme=scheme if fitting else None,
        quantized=frozenset(f"{name}.weight" for name in fitting),
        ignore=tuple(name for name in linear if name not in fitting),
        unquantized=(*(name for name in widths if name not in fitting), *convolutions),
    )


def _match(model: PreTrainedModel, stored: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Leaves out what the architecture has no place for, such as buffers that old versions saved."""
    matched = {}
    for name, expected in model.state_dict().items():
        tensor = stored.get(name) or stored.get(name.removeprefix(f"{model.base_model_prefix}."))
        if tensor is None and name in model.all_tied_weights_keys:
            continue
        if tensor is None:
            raise SubmissionError(
                "missing_tensor",
                f"The checkpoint has no tensor {name}.",
                "Upload all of the weights. Mixture-of-experts, multimodal and other layouts that transformers "
                "renames on loading are not supported.",
            )
        if tensor.shape != tuple(expected.shape):
            raise SubmissionError(
                "config_mismatch",
                f"{name} has shape {list(tensor.shape)}, but config.json implies {list(expected.shape)}.",
                "Upload the config that was saved with these weights.",
            )
        if expected.is_floating_point() and not tensor.is_float:
            raise already_quantized(f"{name} is {tensor.dtype}")
        matched[name] = tensor
    _refuse_extra_layers(model, stored, matched)
    return matched


def _refuse_extra_layers(
    model: PreTrainedModel, stored: Mapping[str, StoredTensor], matched: Mapping[str, StoredTensor]
) -> None:
    """A merge that adds layers and keeps the old config would load, and lose them in silence."""
    used = {tensor.name for tensor in matched.values()}
    kinds = {_NUMBER.sub(".", name) for name in used}
    spare = model._keys_to_ignore_on_load_unexpected or ()
    for name in stored:
        if name not in used and _NUMBER.sub(".", name) in kinds and not any(re.search(each, name) for each in spare):
            raise SubmissionError(
                "config_mismatch",
                f"The checkpoint has {name}, for which config.json has no layer.",
                "Upload the config that was saved with these weights.",
            )


def already_quantized(sign: str) -> SubmissionError:
    return SubmissionError(
        "already_quantized", f"The model is quantized already: {sign}.", "Submit the full-precision model."
    )
