"""NVFP4: E2M1 values in groups of 16, each group with an FP8 scale, and all scales over one global divisor.

A divisor is usually made from a layer's largest weight, which a stream knows only at its end. So scales are first
rounded to FP8's precision with any exponent, and a power of two then moves them into FP8's range, which changes none.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

LARGEST = 6.0

_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
_PAIRS = torch.stack([_E2M1.repeat(16), _E2M1.repeat_interleave(16)], dim=1)
_EXPONENT = 0x7F800000
_LARGEST_DIVISOR = 2.0**20
"""The limit on the divisor, whose inverse kernels hold in half precision."""


def round_(values: Tensor) -> Tensor:
    """Round to the nearest E2M1 value, in place. Adding a large number drops the bits below that number's last."""
    large = values.clamp_(-LARGEST, LARGEST).view(torch.int32).bitwise_and(_EXPONENT).view(torch.float32).clamp_(min=1)
    return values.add_(large, alpha=1.5 * 2**22).sub_(large, alpha=1.5 * 2**22)


def pack(values: Tensor) -> Tensor:
    """Pack two rounded values into each byte, the first in its low bits."""
    doubled = (values * 2).to(torch.int8)
    size = doubled.abs()
    codes = size.minimum((size >> 1) + 2).minimum((size >> 2) + 4).bitwise_or_((doubled >> 4) & 8)
    pairs = codes.contiguous().view(torch.int16)
    return (pairs >> 4).bitwise_or_(pairs).to(torch.uint8)


def unpack(packed: Tensor) -> Tensor:
    return _PAIRS.to(packed.device)[packed.view(torch.uint8).int()].flatten(1)


def round_scales(scales: Tensor) -> Tensor:
    """Round scales to FP8's precision, without limiting their exponent."""
    mantissas, exponents = scales.abs().clamp_(min=1e-30).frexp()
    return mantissas.mul_(16).round_().div_(16).ldexp_(exponents)


def divisor_for(scales: Iterable[Tensor]) -> float:
    """Return the largest power of two by which the scales can be multiplied and still fit FP8."""
    room = torch.finfo(torch.float8_e4m3fn).max / max(float(each.max()) for each in scales)
    return min(2.0 ** math.floor(math.log2(room)), _LARGEST_DIVISOR)


def stored_scales(scales: Tensor, divisor: float) -> dict[str, Tensor]:
    return {"weight_scale": (scales * divisor).to(torch.float8_e4m3fn), "weight_global_scale": torch.tensor([divisor])}
