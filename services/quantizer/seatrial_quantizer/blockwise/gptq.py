"""Chooses a layer's integers and scales so that its outputs, and not its weights, stay close.

It is GPTQ (Frantar et al., 2022) with the inputs in order of their size and the groups left in place, and with two
additions that leave the format as it is:

- the weight is first refitted to give the source's outputs from the quantized model's inputs, so that a layer makes up
  for the errors of those before it;
- each group's scale is searched for, in `q4` with either sign, since the levels -8 to 7 reach further on one side.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from seatrial_models import fp4
from seatrial_models.schemes import Scheme, storable_scale

# As shares of the mean squared input. Both are large, since a short text must not be fitted too well.
_DAMPING = 0.2
_RIDGE = 1.0

_COLUMNS = 64
_BAND = 192
_CACHED_VALUES = 2**17


@dataclass(frozen=True)
class Solution:
    """A quantized weight: its rounded values, with a scale and a zero point for each group."""

    values: Tensor
    """`[N, K]` integers, less the zero points."""
    scale: Tensor
    zero: Tensor

    def weight(self) -> Tensor:
        return (self.values.view(*self.scale.shape, -1) * self.scale[..., None]).view_as(self.values)

    def split(self, rows: list[int]) -> Iterator["Solution"]:
        return map(Solution, self.values.split(rows), self.scale.split(rows), self.zero.split(rows))


class InputStatistics:
    """A layer's `[tokens, K]` inputs and the factors of their Hessian. Layers with the same inputs share one."""

    def __init__(self, inputs: Tensor) -> None:
        self.inputs = inputs
        hessian = _gram(inputs)
        unit = float(hessian.diagonal().mean()) or 1.0
        hessian.diagonal().add_(_DAMPING * unit)
        self.order = hessian.diagonal().argsort(descending=True, stable=True)
        # hessian = U Uᵀ with U upper triangular, which is what GPTQ gets from the inverse, without inverting.
        backwards = self.order.flip(0)
        factor = torch.linalg.cholesky(hessian.index_select(0, backwards).index_select(1, backwards)).flip(0, 1)
        self.cost = torch.empty_like(factor[0]).index_copy_(0, self.order, factor.diagonal().square())
        """The cost of an error in each column, once the later columns have made up for it."""
        self.feedback = factor.div_(factor.diagonal().clone())
        hessian.diagonal().add_((_RIDGE - _DAMPING) * unit)
        self._ridged = torch.linalg.cholesky(hessian)
        self._ridge = _RIDGE * unit

    def refit(self, weight: Tensor, target_outputs: Tensor) -> Tensor:
        """Return the weight near this one that comes closest to the target outputs, by ridge regression."""
        return torch.cholesky_solve(
            torch.addmm(weight, target_outputs.T, self.inputs, beta=self._ridge).T, self._ridged
        ).T

    def translation(self, source_inputs: Tensor) -> Tensor:
        """Return the matrix that refits any weight to give, from these inputs, what it gives from the source's."""
        return self.refit(torch.eye(source_inputs.shape[1], device=source_inputs.device), source_inputs)


def _gram(inputs: Tensor) -> Tensor:
    """Return `inputs.T @ inputs`. It is symmetric, so little more than half is computed."""
    width = inputs.shape[1]
    gram = inputs.new_empty(width, width)
    step = max(_BAND, width // 8)
    for first in range(0, width, step):
        band = inputs[:, first : first + step].T @ inputs[:, first:]
        gram[first : first + step, first:] = band
        gram[first:, first : first + step] = band.T
    return gram


def solve(weight: Tensor, statistics: InputStatistics, scheme: Scheme, dtype: torch.dtype) -> Solution:
    """Quantize a weight: search for each group's scale, and then round the columns with error feedback."""
    size = scheme.group_size or weight.shape[1]
    groups = weight.reshape(len(weight), -1, size)
    cost = statistics.cost.view(-1, size) / statistics.cost.mean()
    step = len(weight) if weight.is_cuda else max(1, _CACHED_VALUES // weight.shape[1])
    scale, zero = map(torch.cat, zip(*(_search(part, cost, scheme, dtype) for part in groups.split(step)), strict=True))
    return Solution(_round_columns(weight, statistics, scale, zero, scheme), scale, zero)


def _candidates(groups: Tensor, scheme: Scheme) -> Iterator[tuple[Tensor, Tensor | None]]:
    """Yield scales from a little wider than each group to one that clips it, with where the lowest level lies."""
    least, most = scheme.levels
    low = groups.amin(-1, keepdim=True).clamp_(max=0)
    high = groups.amax(-1, keepdim=True).clamp_(min=0)
    if scheme.is_fp4 or scheme.integer_inputs:  # Their kernels take only positive scales.
        for level in (4, 4.4, 4.9, 5.4, 5.8, 6.2, 6.7, 7.2) if scheme.is_fp4 else (most, 1.05 * most, 1.15 * most):
            yield torch.maximum(high, -low) / level, None
    elif scheme.zero_points:
        for share in torch.linspace(1.02, 0.74, 8).tolist():
            yield (high - low) * (share / (most - least)), low * share
    else:
        peak = torch.where(high > -low, high, low)
        for level in (*torch.linspace(0.95 * least, 1.24 * least, 6).tolist(), 0.99 * most, 1.08 * most):
            yield peak / level, None


def _search(groups: Tensor, cost: Tensor, scheme: Scheme, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the scale and the zero point that give each group the least weighted error."""
    least, most = scheme.levels
    scales = []
    zeros = []
    errors = []
    for exact, lowest in _candidates(groups, scheme):
        scale = fp4.round_scales(exact) if scheme.is_fp4 else storable_scale(exact, dtype)
        zero = torch.zeros_like(scale) if lowest is None else (least - lowest / scale).round_().clamp_(least, most)
        steps = groups / scale if lowest is None else torch.addcdiv(zero, groups, scale)
        nearest = fp4.round_(steps.clone()) if scheme.is_fp4 else steps.round().clamp_(least, most)
        missed = steps.sub_(nearest).square_().mul_(cost).sum(-1, keepdim=True)
        scales.append(scale)
        zeros.append(zero)
        errors.append(missed.sqrt_() * scale.abs())
    best = torch.cat(errors, -1).argmin(-1, keepdim=True)
    return torch.cat(scales, -1).gather(-1, best)[..., 0], torch.cat(zeros, -1).gather(-1, best)[..., 0]


def _round_columns(weight: Tensor, statistics: InputStatistics, scale: Tensor, zero: Tensor, scheme: Scheme) -> Tensor:
    """Round the columns in sequence, each toward what makes up for the errors of those before it."""
    least, most = scheme.levels
    round_: Callable[[Tensor], Tensor] = fp4.round_ if scheme.is_fp4 else Tensor.round_
    columns = weight.T[statistics.order]
    group = statistics.order // (weight.shape[1] // scale.shape[1])
    values = torch.empty_like(columns)
    errors = torch.zeros_like(columns)
    for first in range(0, len(columns), _COLUMNS):
        batch = slice(first, first + _COLUMNS)
        aims = torch.addmm(columns[batch], statistics.feedback[:first, batch].T, errors[:first])
        steps = scale.T[group[batch]]
        zeros = zero.T[group[batch]]
        recent = errors[batch].T
        each = (aims, statistics.feedback[batch, batch].T.contiguous(), steps, least - zeros, most - zeros)
        for aim, shares, step, low, high, column, value, error in zip(
            *each, columns[batch], values[batch], errors[batch], strict=True
        ):
            torch.clamp(round_(aim.addmv_(recent, shares).div_(step)), low, high, out=value)
            torch.addcmul(column, value, step, value=-1, out=error)
    return torch.empty_like(values).index_copy_(0, statistics.order, values).T.contiguous()
