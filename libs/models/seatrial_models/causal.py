"""Loads an artifact, or a plain Hugging Face folder, as a dense transformers model."""

from pathlib import Path
from typing import Any, cast

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedConfig, PreTrainedModel

from seatrial_common.errors import SubmissionError
from seatrial_models.loading import build_config, read_json
from seatrial_models.saved import not_causal, refuse_unless_causal
from seatrial_models.schemes import EXPERTS, dequantize

_PARTS = ("weight", "weight_packed", "weight_scale", "weight_shape", "weight_zero_point")


def causal_class(config: PreTrainedConfig) -> type[PreTrainedModel]:
    refuse_unless_causal(config.architectures)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise not_causal(", ".join(config.architectures or [config.model_type]))
    return cast("type[PreTrainedModel]", MODEL_FOR_CAUSAL_LM_MAPPING[type(config)])


def load_causal_lm(folder: Path, device: torch.device) -> PreTrainedModel:
    """In float32 on a CPU, where half precision is slow, and in bfloat16 on a GPU."""
    saved = read_json(folder / "config.json")
    config = build_config(saved)
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    weights: dict[str, Tensor] = {}
    for shard in sorted(folder.glob("model*.safetensors")):
        weights.update(load_file(shard))
    for layer in [name.removesuffix("weight_scale") for name in weights if name.endswith(".weight_scale")]:
        parts = {part: weights.pop(layer + part) for part in _PARTS if layer + part in weights}
        weights[layer + "weight"] = dequantize(parts, _bits(saved, layer)).to(dtype)
    loaded: Any = causal_class(config).from_pretrained(
        None, config=config, state_dict=weights, dtype=dtype, output_loading_info=True
    )
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise SubmissionError(
            "missing_tensor", f"{folder} lacks {len(missing)} tensors, such as {missing[0]}.", "Quantize it again."
        )
    ready: PreTrainedModel = model.to(device).eval()
    return ready


def _bits(saved: dict[str, Any], layer: str) -> int:
    try:
        usual, *others = saved["quantization_config"]["config_groups"].values()
        if all(other["targets"] == [EXPERTS] for other in others):
            bits = (others[0] if others and ".experts." in layer else usual)["weights"]["num_bits"]
            if bits in (4, 8):
                return int(bits)
    except (KeyError, ValueError, TypeError):
        pass
    raise SubmissionError(
        "unknown_quantization", "The weights are quantized in a way that no profile has.", "Use `seatrial quantize`."
    )
