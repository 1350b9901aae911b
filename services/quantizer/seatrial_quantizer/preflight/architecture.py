"""Asks transformers which tensors a model has, and under which names they are saved."""

from dataclasses import dataclass

import torch
from torch import nn
from transformers import CONFIG_MAPPING, PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

from seatrial_common.errors import SubmissionError
from seatrial_models.causal import causal_class
from seatrial_models.configs import Json, without_code
from seatrial_models.loading import build_config
from seatrial_quantizer.preflight.repo import text_settings

_SHARED_WITH_TOWER = ("bos_token_id", "eos_token_id", "pad_token_id", "dtype", "torch_dtype", "transformers_version")
_IN_VLLM = {"Gemma4UnifiedForCausalLM": "Gemma4ForCausalLM"}
"""Classes that vLLM has under another name."""
_NEVER_FUSED = ("o_proj", "out_proj", "down_proj", "dense")
_TEXT_EQUIVALENTS = {"qwen3_vl_text": "qwen3"}
"""Towers that have no causal class. On text, their rotary positions in three dimensions are the twin's in one."""


@dataclass(frozen=True)
class Slot:
    """A tensor that the architecture expects a checkpoint to have."""

    name: str
    shape: tuple[int, ...]
    parameter: str
    """Its name in the loaded model."""
    first_row: int | None = None
    """For an expert's matrix: where it starts in the parameter, into which all experts are stacked."""

    @property
    def fusion(self) -> tuple[str, int]:
        """A key that is equal for layers that vLLM may fuse into one, such as queries, keys and values."""
        parent, _, layer = self.name.removesuffix(".weight").rpartition(".")
        return (self.name if layer in _NEVER_FUSED else parent), self.shape[-1]


def text_config(saved: Json) -> Json:
    """Return the artifact's config: the saved one, or for a multimodal model that of its text tower alone."""
    saved = without_code(saved) if saved.get("model_type") in CONFIG_MAPPING.keys() else saved  # noqa: SIM118
    full_config = build_config(saved)
    if text_settings(saved) is saved or full_config.is_encoder_decoder:
        return _with_class_name(saved)
    tower = full_config.get_text_config()
    config = {**text_settings(saved), "model_type": tower.model_type, "architectures": None}
    config |= {key: saved[key] for key in _SHARED_WITH_TOWER if saved.get(key) is not None}
    if twin := _TEXT_EQUIVALENTS.get(tower.model_type):
        rope = {key: value for key, value in tower.rope_parameters.items() if not key.startswith("mrope")}
        config |= {
            "model_type": twin,
            "rope_parameters": rope,
            "max_position_embeddings": tower.max_position_embeddings,
        }
        config.pop("rope_scaling", None)
    return _with_class_name(config)


def _with_class_name(config: Json) -> Json:
    """Set `architectures`, which vLLM goes by, to the causal class. A config may omit it, or name a wrapper."""
    built = causal_class(build_config(config)).__name__
    return {**config, "architectures": [_IN_VLLM.get(built, built)]}


def skeleton(saved: Json) -> PreTrainedModel:
    """Build the model on the meta device, with no memory behind its tensors."""
    config = build_config(saved)
    kind = causal_class(config)
    config._experts_implementation = "eager"
    try:
        with torch.device("meta"):
            model: PreTrainedModel = kind(config).eval()
    except Exception as error:
        raise SubmissionError("invalid_config", f"config.json is not valid: {error}", "Save the model again.") from None
    return model


def slots_of(model: PreTrainedModel) -> list[Slot]:
    """Return a model's tensors in its own order, under the names that `save_pretrained` gives and vLLM expects."""
    state = model.state_dict()
    if revert_weight_conversion(model, state).keys() == state.keys():
        return [Slot(name, tuple(tensor.shape), name) for name, tensor in state.items()]
    slots = []
    for parameter, tensor in state.items():
        saved = revert_weight_conversion(model, {parameter: tensor})
        if [each.shape for each in saved.values()] == [tensor.shape]:
            slots.append(Slot(*saved, tuple(tensor.shape), parameter))  # type: ignore[call-arg]
        else:
            slots += _experts(model, parameter, tensor, saved)
    return slots


def _experts(model: PreTrainedModel, parameter: str, stack: torch.Tensor, saved: dict[str, torch.Tensor]) -> list[Slot]:
    """Return a slot for each expert in a stacked parameter. Saving a stack of row numbers shows which rows go where."""
    if stack.ndim == 3 and all(each.ndim == 2 and each.shape[1] == stack.shape[2] for each in saved.values()):
        numbers = torch.arange(stack.shape[0] * stack.shape[1]).view(*stack.shape[:2], 1)
        rows = {name: each.flatten() for name, each in revert_weight_conversion(model, {parameter: numbers}).items()}
        if all(bool((each.diff() == 1).all()) for each in rows.values()):
            slots = [Slot(name, tuple(saved[name].shape), parameter, int(each[0])) for name, each in rows.items()]
            return sorted(slots, key=lambda slot: slot.first_row or 0)
    raise SubmissionError(
        "unsupported_architecture",
        f"transformers rearranges {parameter} of a {model.config.model_type} model in a way that cannot be streamed.",
        "Submit a model of another architecture.",
    )


def projections(model: PreTrainedModel) -> tuple[set[str], set[str]]:
    """Return the parameters that a profile should quantize, and those among them that no reader could then unpack."""
    head = model.get_output_embeddings()
    routers = routers_of(model)
    quantizable = set()
    unreadable = set()
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear | Conv1D) and module is not head and name not in routers:
            quantizable.add(f"{name}.weight")
            if isinstance(module, Conv1D):  # What GPT-2 is built of.
                unreadable.add(f"{name}.weight")
        elif name.endswith("experts"):
            quantizable |= {
                f"{name}.{parameter}" for parameter, stack in module.named_parameters(recurse=False) if stack.ndim == 3
            }
    return quantizable, unreadable


def loads_experts_separately(model: PreTrainedModel) -> bool:
    """Return whether transformers looks for each expert separately once the model is quantized, as for Llama 4."""
    patches = (MODULES_TO_PATCH_FOR_QUANTIZATION.get(type(module).__name__) for module in model.modules())
    return any("compressed-tensors" in str(patch["quantization_methods"]) for patch in patches if patch)


def routers_of(model: PreTrainedModel) -> set[str]:
    """Return the layers beside a set of experts that give one number for each expert, or one for a shared expert."""
    routers = set()
    for name, module in model.named_modules():
        if experts := getattr(module, "experts", None):
            count = len(experts) if isinstance(experts, nn.ModuleList) else getattr(experts, "num_experts", None)
            for inner, layer in module.named_modules(prefix=name):
                weight = getattr(layer, "weight", None)
                outside = not inner.startswith(f"{name}.experts")
                if outside and isinstance(weight, torch.Tensor) and weight.ndim == 2 and len(weight) in (count, 1):
                    routers.add(inner)
    return routers
