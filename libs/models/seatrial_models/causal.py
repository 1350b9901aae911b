"""Loads an artifact, or a plain Hugging Face folder, as a dense transformers model."""

from pathlib import Path
from typing import Any, cast

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedConfig, PreTrainedModel

from seatrial_common.errors import SubmissionError
from seatrial_models.configs import not_causal, refuse_unless_causal
from seatrial_models.loading import build_config, read_json
from seatrial_models.schemes import dequantize
from seatrial_models.tensors import PARTS, Tensors


def causal_class(config: PreTrainedConfig) -> type[PreTrainedModel]:
    refuse_unless_causal(config.architectures)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise not_causal(", ".join(config.architectures or [config.model_type]))
    return cast("type[PreTrainedModel]", MODEL_FOR_CAUSAL_LM_MAPPING[type(config)])


def load_causal_lm(folder: Path, device: torch.device) -> PreTrainedModel:
    """Load a model in bfloat16 on a GPU, and in float32 on a CPU, where half precision is slow."""
    config = build_config(read_json(folder / "config.json"))
    dtype = torch.float32 if device.type == "cpu" else torch.bfloat16
    weights = dict(tensors := Tensors(folder))
    for layer in [name.removesuffix(".weight_scale") for name in tensors if name.endswith(".weight_scale")]:
        for part in PARTS:
            weights.pop(f"{layer}.{part}", None)
        weights[f"{layer}.weight"] = dequantize(*tensors.layer(layer)).to(dtype)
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
