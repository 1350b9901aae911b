"""Linear layers whose weights stay quantized in memory."""

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from seatrial_predictor.engines.embedded import codegen, kernel
from seatrial_predictor.engines.embedded.kernel import MAX_TILE, PANEL, STRIDE, Layout
from seatrial_predictor.engines.embedded.weights import Weight

_LONGEST_SUM = 512
"""The most products of a 16-bit and an 8-bit integer whose sum is sure to fit in 32 bits."""
_SIGN_BITS = {4: 0x88888888 - 2**32, 8: 0x80808080 - 2**32}
"""Flipping these bits of a word turns the artifact's offset integers into signed ones, and back."""


class Operands:
    """Buffers for a layer's input and output rows, padded as the kernel needs. Layers of one shape share them."""

    def __init__(self, rows: int, shape: tuple[int, int], device: torch.device) -> None:
        assert rows > 0, "The kernel checks nothing."
        self.shape = height, width = shape
        self.tile = min(MAX_TILE, 1 << (rows - 1).bit_length())
        inputs, self._rounded = torch.zeros(2, rows, width + -width % STRIDE, device=device)
        outputs = torch.empty(rows + -rows % self.tile, height + -height % PANEL, device=device)
        self.inputs = inputs[:, :width]
        self.outputs = outputs[:rows, :height]
        self.arguments = inputs.data_ptr(), self._rounded.data_ptr(), outputs.data_ptr(), rows


class CompiledLinear:
    """A linear layer that multiplies by its packed weight directly, with a compiled CPU kernel."""

    def __init__(self, weight: Weight) -> None:
        self.shape = len(weight.words), weight.width
        self._form = weight.form
        length = (weight.width + -weight.width % STRIDE) // weight.form.per_word
        groups = weight.scales.shape[1]
        span = length // groups
        if weight.form.integer:
            span = next(n for n in range(_LONGEST_SUM // weight.form.per_word, 0, -1) if span % n == 0)
        self._repeats = length // groups // span
        self._words = _in_panels(weight.words, length)
        if weight.form.integer:
            self._words ^= _SIGN_BITS[weight.form.bits]
        short = weight.scales.bfloat16()
        is_short = torch.equal(short.float(), weight.scales)
        layout = Layout(weight.form.bits, weight.form.dtype, bool(weight.zeros.any()), is_short)
        self._scales, self._zeros = (
            _in_panels(each.repeat_interleave(self._repeats, 1), length // span)
            for each in (short if is_short else weight.scales, weight.zeros)
        )
        addresses = (each.data_ptr() for each in (self._words, self._scales, self._zeros))
        self._arguments = (*addresses, len(self._words), length, span)
        self._kernels = {tile: kernel.compiled(layout, tile) for tile in (1, 2, 4, 8) if tile <= MAX_TILE}

    def __call__(self, inputs: Tensor) -> Tensor:
        operands = Operands(len(inputs), self.shape, inputs.device)
        operands.inputs.copy_(inputs)
        self.multiply(operands)
        return operands.outputs

    def multiply(self, operands: Operands) -> None:
        assert operands.shape == self.shape, "The kernel checks nothing."
        self._kernels[operands.tile](*operands.arguments, *self._arguments)

    def rows(self, ids: Tensor) -> Tensor:
        """Return dequantized rows of the weight, so that an embedding and a tied head are held only once."""
        words, scales, zeros = (each[ids // PANEL, :, ids % PANEL] for each in (self._words, self._scales, self._zeros))
        groups = slice(None, None, self._repeats)
        if self._form.integer:
            words ^= _SIGN_BITS[self._form.bits]
        return Weight(self._form, self.shape[1], words, scales[:, groups].float(), zeros[:, groups]).dense()


class DequantizingLinear:
    """A linear layer that dequantizes its weight for each call. It runs wherever torch does."""

    def __init__(self, weight: Weight) -> None:
        self.shape = len(weight.words), weight.width
        self._weight = weight

    def __call__(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self._weight.dense())

    def multiply(self, operands: Operands) -> None:
        operands.outputs.copy_(self(operands.inputs))

    def rows(self, ids: Tensor) -> Tensor:
        return self._weight[ids].dense()


Linear = CompiledLinear | DequantizingLinear


def linear_on(device: torch.device, weight: Weight) -> Linear:
    return (
        CompiledLinear(weight)
        if device.type == "cpu" and codegen.parallel_for()
        else DequantizingLinear(weight.to(device))
    )


def _in_panels(rows: Tensor, length: int) -> Tensor:
    """Pad a matrix and rearrange it as `[panels, length, PANEL]`, which is the layout that the kernel reads."""
    padding = (0, length - rows.shape[1], 0, -len(rows) % PANEL)
    panels = (pad(rows, padding) if any(padding) else rows).reshape(-1, PANEL, length).transpose(1, 2)
    return panels.clone(memory_format=torch.contiguous_format)
