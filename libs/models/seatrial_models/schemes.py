"""What each profile does to a weight, as pure functions in inverse pairs, and how a config describes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, assert_never

import torch
from torch import Tensor

from seatrial_common.contract.submission import Profile
from seatrial_models.packing import pack, unpack

EXPERTS = r"re:.*\.experts\..*"
_FP8 = torch.float8_e4m3fn
_CACHED_VALUES = 2**20
"""How many floats stay in the processor's cache from one operation to the next."""

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Scheme:
    bits: int
    group_size: int | None = None
    """None gives each output channel one scale."""
    zero_points: bool = False
    floating: bool = False

    @property
    def levels(self) -> tuple[float, float]:
        """The least and the greatest stored value."""
        half = torch.finfo(_FP8).max if self.floating else 1 << (self.bits - 1)
        return -half, half if self.floating else half - 1


def scheme_of(profile: Profile, group_size: int | None) -> Scheme | None:
    match profile:
        case Profile.Q4:
            return Scheme(4, group_size)
        case Profile.Q4Z:
            return Scheme(4, group_size, zero_points=True)
        case Profile.S0:
            return Scheme(8)
        case Profile.T0:
            return Scheme(8, floating=True)
        case Profile.NONE:
            return None
    assert_never(profile)


def shapes_of(shape: Sequence[int], dtype: torch.dtype, scheme: Scheme) -> dict[str, tuple[Shape, torch.dtype]]:
    """The tensors that stand for an `[N, K]` weight, by the suffix of their names. The large one is first."""
    rows, width = shape
    groups = width // (scheme.group_size or width)
    per_word = 32 // scheme.bits
    if scheme.floating:
        return {"weight": ((rows, width), _FP8), "weight_scale": ((rows, groups), dtype)}
    return {
        "weight_packed": ((rows, math.ceil(width / per_word)), torch.int32),
        "weight_scale": ((rows, groups), dtype),
        "weight_shape": ((2,), torch.int64),
        **({"weight_zero_point": ((math.ceil(rows / per_word), groups), torch.int32)} if scheme.zero_points else {}),
    }


def quantize_rows(weight: Tensor, scheme: Scheme) -> dict[str, Tensor]:
    """Rounds to nearest, and gives all tensors but the shape. Those of slices of a multiple of 8 rows can be joined."""
    rows, width = weight.shape
    step = rows if weight.is_cuda else max(1, _CACHED_VALUES // width)
    values = torch.empty(rows, width, dtype=_FP8 if scheme.floating else torch.int8, device=weight.device)
    scales = []
    zeros = []
    for part, target in zip(weight.split(step), values.split(step), strict=True):
        groups = part.to(torch.float32, copy=True).view(len(part), -1, scheme.group_size or width)
        scale, zero = _round(groups, scheme, weight.dtype)
        target.copy_(groups.view(target.shape))
        scales.append(scale)
        zeros += [] if zero is None else [zero]
    return encode(
        values, torch.cat(scales)[..., 0].to(weight.dtype), torch.cat(zeros)[..., 0] if zeros else None, scheme
    )


def encode(values: Tensor, scale: Tensor, zero: Tensor | None, scheme: Scheme) -> dict[str, Tensor]:
    if scheme.floating:
        return {"weight": values, "weight_scale": scale}
    tensors = {"weight_packed": pack(values, scheme.bits), "weight_scale": scale}
    return tensors | ({} if zero is None else {"weight_zero_point": pack(zero.T, scheme.bits).T.contiguous()})


def _round(groups: Tensor, scheme: Scheme, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """In place. Returns the scales and any zero points."""
    least, most = scheme.levels
    if not scheme.zero_points:
        scale = storable(groups.abs().amax(-1, keepdim=True) / ((most - least) / 2), dtype)
        (groups.div_(scale) if scheme.floating else groups.div_(scale).round_()).clamp_(least, most)
        return scale, None
    low = groups.amin(-1, keepdim=True).clamp_(max=0)
    high = groups.amax(-1, keepdim=True).clamp_(min=0)
    scale = storable((high - low) / (most - least), dtype)
    zero = (least - low / scale).round_().clamp_(least, most)
    groups.div_(scale).round_().add_(zero).clamp_(least, most)
    return scale, zero


def dequantize(tensors: Mapping[str, Tensor], bits: int) -> Tensor:
    """The float32 weight that a layer's tensors stand for."""
    scale = tensors["weight_scale"].float()
    if "weight_packed" not in tensors:
        return tensors["weight"].float() * scale
    rows, width = tensors["weight_shape"].tolist()
    groups = unpack(tensors["weight_packed"], bits, width).float().reshape(rows, scale.shape[1], -1)
    if "weight_zero_point" in tensors:
        groups -= unpack(tensors["weight_zero_point"].T, bits, rows).T.unsqueeze(-1)
    return (groups * scale.unsqueeze(-1)).reshape(rows, width)


def quantization_config(scheme: Scheme, ignore: list[str], experts: Scheme | None = None) -> dict[str, Any]:
    """The `quantization_config` that transformers and vLLM read. Experts may have a scheme of their own."""
    groups = [_group(scheme, "Linear"), *([_group(experts, EXPERTS)] if experts else [])]
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": groups[0]["format"],
        "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
        "ignore": ignore,
    }


def _group(scheme: Scheme, target: str) -> dict[str, Any]:
    weights = {
        "num_bits": scheme.bits,
        "type": "float" if scheme.floating else "int",
        "symmetric": not scheme.zero_points,
        "strategy": "group" if scheme.group_size else "channel",
        "group_size": scheme.group_size,
        "dynamic": False,
    }
    activations = {**weights, "strategy": "token", "dynamic": True} if scheme.floating else None
    layout = "float-quantized" if scheme.floating else "pack-quantized"
    return {"targets": [target], "format": layout, "weights": weights, "input_activations": activations}


def storable(scale: Tensor, dtype: torch.dtype) -> Tensor:
    """Values are rounded against the scale as it will be stored, and that is never zero."""
    limits = torch.finfo(dtype)
    return scale.abs().clamp_(min=max(limits.tiny * limits.eps, 1e-30)).copysign_(scale).to(dtype).float()
