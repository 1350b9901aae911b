"""What each profile does to a weight, as pure functions in inverse pairs, and how a config describes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seatrial_common.contract.submission import Profile
from seatrial_models.packing import pack, unpack

GROUP_SIZES = (128, 64, 32)
_FP8 = torch.float8_e4m3fn


@dataclass(frozen=True)
class Scheme:
    bits: int
    group_size: int | None = None
    """None gives each output channel one scale."""
    zero_points: bool = False
    floating: bool = False


def scheme_of(profile: Profile, group_size: int | None) -> Scheme | None:
    return {
        Profile.Q4: Scheme(4, group_size),
        Profile.Q4Z: Scheme(4, group_size, zero_points=True),
        Profile.S0: Scheme(8),
        Profile.T0: Scheme(8, floating=True),
    }.get(profile)


def best_group_size(widths: Iterable[int]) -> int:
    """The largest that divides every width which any of them divides."""
    divisible = [width for width in widths if width % GROUP_SIZES[-1] == 0]
    return next(size for size in GROUP_SIZES if all(width % size == 0 for width in divisible))


def quantize(weight: Tensor, scheme: Scheme) -> dict[str, Tensor]:
    """The tensors that stand for an `[N, K]` weight, by the suffix of their names. Rounds to nearest."""
    rows, width = weight.shape
    groups = weight.float().reshape(rows, -1, scheme.group_size or width)
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    if scheme.floating:
        top = torch.finfo(_FP8).max
        scale = _storable(torch.maximum(high, -low) / top, weight.dtype)
        values = (groups / scale).clamp(-top, top).to(_FP8)
        return {"weight": values.reshape(rows, width), "weight_scale": scale.squeeze(-1).to(weight.dtype)}

    least, most = -(1 << (scheme.bits - 1)), (1 << (scheme.bits - 1)) - 1
    span = high - low if scheme.zero_points else 2 * torch.maximum(high, -low)
    scale = _storable(span / (most - least), weight.dtype)
    zero = (least - low / scale).round().clamp(least, most) if scheme.zero_points else torch.zeros_like(scale)
    values = ((groups / scale).round() + zero).clamp(least, most)
    tensors = {
        "weight_packed": pack(values.reshape(rows, width), scheme.bits),
        "weight_scale": scale.squeeze(-1).to(weight.dtype),
        "weight_shape": torch.tensor([rows, width]),
    }
    if scheme.zero_points:
        tensors["weight_zero_point"] = pack(zero.squeeze(-1).T, scheme.bits).T.contiguous()
    return tensors


def dequantize(tensors: Mapping[str, Tensor], bits: int) -> Tensor:
    """The float32 weight that `quantize`'s tensors stand for."""
    scale = tensors["weight_scale"].float()
    if "weight_packed" not in tensors:
        return tensors["weight"].float() * scale
    rows, width = tensors["weight_shape"].tolist()
    groups = unpack(tensors["weight_packed"], bits, width).float().reshape(rows, scale.shape[1], -1)
    if "weight_zero_point" in tensors:
        groups -= unpack(tensors["weight_zero_point"].T, bits, rows).T.unsqueeze(-1)
    return (groups * scale.unsqueeze(-1)).reshape(rows, width)


def quantization_config(scheme: Scheme, ignore: list[str]) -> dict[str, Any]:
    """The `quantization_config` that transformers and vLLM read."""
    layout = "float-quantized" if scheme.floating else "pack-quantized"
    weights = {
        "num_bits": scheme.bits,
        "type": "float" if scheme.floating else "int",
        "symmetric": not scheme.zero_points,
        "strategy": "group" if scheme.group_size else "channel",
        "group_size": scheme.group_size,
        "dynamic": False,
    }
    activations = {**weights, "strategy": "token", "dynamic": True} if scheme.floating else None
    group = {"targets": ["Linear"], "format": layout, "weights": weights, "input_activations": activations}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": layout,
        "config_groups": {"group_0": group},
        "ignore": ignore,
    }


def _storable(scale: Tensor, dtype: torch.dtype) -> Tensor:
    """Values are rounded against the scale as it will be stored, and that is never zero."""
    limits = torch.finfo(dtype)
    return scale.clamp(min=max(limits.tiny * limits.eps, 1e-30)).to(dtype).float()
