"""A layer's weight as it is stored, whatever the profile: rows of 32-bit words, with scales and zero points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from seatrial_models import fp4
from seatrial_models.packing import pack, unpack
from seatrial_models.schemes import scales_of

_EXPONENT_BITS = {torch.float32: 8, torch.bfloat16: 8, torch.float16: 5, torch.float8_e4m3fn: 4}


@dataclass(frozen=True)
class Format:
    """The number format of a weight's values."""

    bits: int
    dtype: torch.dtype | None = None
    """The floating-point type, or None for integers."""

    @property
    def integer(self) -> bool:
        return self.dtype is None

    @property
    def exponent_bits(self) -> int:
        return _EXPONENT_BITS[self.dtype] if self.dtype else 0

    @property
    def per_word(self) -> int:
        return 32 // self.bits


@dataclass(frozen=True)
class Weight:
    """A matrix whose values are packed into 32-bit words, with a scale and a zero point for each group."""

    form: Format
    width: int
    words: Tensor
    scales: Tensor
    """`[rows, groups]`"""
    zeros: Tensor
    """The signed value that stands for zero in each group."""

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor], bits: int) -> Self:
        """Build a weight from a layer's stored tensors, which are keyed by the suffixes of their names."""
        if "weight_global_scale" in tensors:  # Twice an E2M1 is an integer.
            return cls.of_integers(2 * fp4.unpack(tensors["weight_packed"]), scales_of(tensors) / 2)
        if "weight" in tensors and tensors["weight"].dtype == torch.int8:
            return cls.of_integers(tensors["weight"], scales_of(tensors))
        if "weight_packed" in tensors:
            (rows, width) = tensors["weight_shape"].tolist()
            scales = tensors["weight_scale"].float()
            zeros = torch.zeros(scales.shape, dtype=torch.int8)
            if "weight_zero_point" in tensors:
                zeros += unpack(tensors["weight_zero_point"].T, bits, rows).T
            return cls(Format(bits), width, tensors["weight_packed"], scales, zeros)
        values = tensors["weight"] if tensors["weight"].dtype in _EXPONENT_BITS else tensors["weight"].float()
        raw = values.view(torch.uint8)
        scales = scales_of(tensors) if "weight_scale" in tensors else torch.ones(len(values), 1)
        words = (pad(raw, (0, -raw.shape[1] % 4)) if raw.shape[1] % 4 else raw).view(torch.int32)
        form = Format(8 * values.element_size(), values.dtype)
        return cls(form, values.shape[1], words, scales, torch.zeros(scales.shape, dtype=torch.int8))

    @classmethod
    def of_integers(cls, values: Tensor, scales: Tensor) -> Self:
        return cls(Format(8), values.shape[1], pack(values, 8), scales, torch.zeros(scales.shape, dtype=torch.int8))

    @classmethod
    def stacked(cls, weights: Sequence[Self]) -> Self:
        """Concatenate the weights of layers that share an input. If their formats differ, they are dequantized."""
        if len({(each.form, each.scales.shape[1]) for each in weights}) > 1:
            weights = [cls.of({"weight": each.dense()}, 0) for each in weights]
        parts = zip(*((each.words, each.scales, each.zeros) for each in weights), strict=True)
        return cls(weights[0].form, weights[0].width, *map(torch.cat, parts))

    def __getitem__(self, rows: Tensor) -> "Weight":
        return Weight(self.form, self.width, self.words[rows], self.scales[rows], self.zeros[rows])

    def to(self, device: torch.device) -> "Weight":
        return Weight(self.form, self.width, *(each.to(device) for each in (self.words, self.scales, self.zeros)))

    def dense(self) -> Tensor:
        """Return the dequantized matrix."""
        if self.form.dtype:
            values = self.words.view(self.form.dtype)[:, : self.width].float().reshape(*self.scales.shape, -1)
            return (values * self.scales[..., None]).flatten(1)
        values = unpack(self.words, self.form.bits, self.width).float().reshape(*self.scales.shape, -1)
        return values.sub_(self.zeros[..., None]).mul_(self.scales[..., None]).flatten(1)
