"""A packed weight in the layout that the CPU kernel reads, and the buffers that it is multiplied in."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from seatrial_predictor.engines.embedded import kernel
from seatrial_predictor.engines.embedded.kernel import MAX_TILE, PANEL, STRIDE, Layout
from seatrial_predictor.engines.embedded.weights import Weight

_LONGEST_SUM = 512
"""The most products of a 16-bit and an 8-bit integer whose sum is sure to fit in 32 bits."""
_SIGN_BITS = {4: 0x88888888 - 2**32, 8: 0x80808080 - 2**32}
"""Flipping these bits of a word turns the artifact's offset integers into signed ones, and back."""
_BLOCK_VALUES = 2**23
"""The most values of a weight that are unpacked at once, which bounds the memory that this takes."""


class Operands:
    """Buffers for a layer's input and output rows, padded as the kernel needs. Layers of one shape share them."""

    def __init__(self, rows: int, shape: tuple[int, int], device: torch.device, repeatable: bool = True) -> None:
        assert rows > 0, "The kernel checks nothing."
        self.shape = height, width = shape
        self.repeatable = repeatable
        """Whether a row's outputs must be the same to the last bit, whatever other rows there are."""
        self.tile = min(MAX_TILE, 1 << (rows - 1).bit_length())
        inputs, self._rounded = torch.zeros(2, rows, width + -width % STRIDE, device=device)
        outputs = torch.empty(rows + -rows % self.tile, height + -height % PANEL, device=device)
        self.inputs = inputs[:, :width]
        self.outputs = outputs[:rows, :height]
        self.arguments = inputs.data_ptr(), self._rounded.data_ptr(), outputs.data_ptr(), rows


class Panels:
    """A weight as panels of `PANEL` rows each."""

    def __init__(self, weight: Weight) -> None:
        self.shape = len(weight.words), weight.width
        form = weight.form
        length = (weight.width + -weight.width % STRIDE) // form.per_word
        self.groups = weight.scales.shape[1]
        span = length // self.groups
        if form.integer:
            span = next(n for n in range(_LONGEST_SUM // form.per_word, 0, -1) if span % n == 0)
        self._repeats = length // self.groups // span
        self._words = _in_panels(weight.words, length)
        if form.integer:
            self._words ^= _SIGN_BITS[form.bits]
        short = weight.scales.bfloat16()
        self.layout = Layout(form.bits, form.dtype, bool(weight.zeros.any()), torch.equal(short.float(), weight.scales))
        self._scales, self._zeros = (
            _in_panels(each.repeat_interleave(self._repeats, 1), length // span)
            for each in (short if self.layout.short_scales else weight.scales, weight.zeros)
        )
        addresses = (each.data_ptr() for each in (self._words, self._scales, self._zeros))
        self._arguments = (*addresses, len(self._words), length, span)
        self._numbers = torch.arange(len(self._words))
        self._all = self._numbers.data_ptr(), len(self._numbers)
        self._kernels = {tile: kernel.compiled(self.layout, tile) for tile in (1, 2, 4, 8) if tile <= MAX_TILE}

    def multiply(self, operands: Operands, chosen: Tensor | None = None) -> None:
        """Multiply with the kernel. Given the numbers of some panels, it leaves the others' outputs as they are."""
        assert operands.shape == self.shape, "The kernel checks nothing."
        panels = self._all if chosen is None else (chosen.data_ptr(), len(chosen))
        self._kernels[operands.tile](*operands.arguments, *self._arguments, *panels)

    def rows(self, ids: Tensor) -> Tensor:
        """Return dequantized rows of the weight."""
        at = ids // PANEL, slice(None), ids % PANEL
        words = self._words[at] ^ _SIGN_BITS[self.layout.bits] if self.layout.integer else self._words[at]
        scales, zeros = (each[at][:, :: self._repeats] for each in (self._scales, self._zeros))
        return Weight(self.layout, self.shape[1], words, scales.float(), zeros).dense()

    def blocks(self) -> Iterator[slice]:
        """Divide the weight's rows into runs of whole panels that are small enough to unpack."""
        height, width = self.shape
        size = PANEL * max(1, _BLOCK_VALUES // (width * PANEL))
        return (slice(start, min(start + size, height)) for start in range(0, height, size))

    def in_bfloat16(self, block: slice) -> Tensor:
        """Return a block, dequantized and transposed."""
        first, count = block.start // PANEL, -((block.start - block.stop) // PANEL)
        values = torch.empty(self._words.shape[1] * self.layout.per_word, count * PANEL, dtype=torch.bfloat16)
        kernel.compiled_expansion(self.layout)(values.data_ptr(), *self._arguments, first, count)
        return values[: self.shape[1], : block.stop - block.start]

    def in_int8(self, block: slice) -> tuple[Tensor, Tensor]:
        """Return a block of an 8-bit weight that has one scale for each row, transposed, and those scales."""
        panels, height = slice(block.start // PANEL, -(-block.stop // PANEL)), block.stop - block.start
        values = self._words[panels].mT.contiguous().view(torch.int8).flatten(0, 1)[:height, : self.shape[1]]
        return values.contiguous().T, self._scales[panels, 0].flatten()[:height].float()


def _in_panels(rows: Tensor, length: int) -> Tensor:
    """Pad a matrix and rearrange it as `[panels, length, PANEL]`."""
    padding = (0, length - rows.shape[1], 0, -len(rows) % PANEL)
    panels = (pad(rows, padding) if any(padding) else rows).reshape(-1, PANEL, length).transpose(1, 2)
    return panels.clone(memory_format=torch.contiguous_format)
