"""Expands FP8 and MXFP4 weights as they are read, so that nothing after it needs to know of them."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from seatrial_models import fp4
from seatrial_models.files import Files
from seatrial_quantizer.preflight.checkpoint import DTYPES, read
from seatrial_quantizer.preflight.encodings import Encoded
from seatrial_quantizer.preflight.headers import FLOATS, ITEM_BYTES, StoredTensor


class ExpandedFiles(Files):
    """The source's files, plus one virtual file for each encoded weight, which is expanded as it is read."""

    def __init__(self, source: Files, encoded: Sequence[Encoded]) -> None:
        self._source = source
        self._encoded = {each.expanded.file: each for each in encoded}
        self._transposing = threading.Lock()
        self._transposed = lru_cache(3)(lambda each, matrix: self._rows(each, matrix, 0, each.shape[1]).T)

    def size(self, name: str) -> int:
        return self._encoded[name].expanded.size if name in self._encoded else self._source.size(name)

    def read(self, name: str, start: int, stop: int) -> bytearray:
        if (each := self._encoded.get(name)) is None:
            return self._source.read(name, start, stop)
        height, width = each.shape[:0:-1] if each.is_transposed else each.shape[1:]
        row_bytes = width * ITEM_BYTES[each.expanded.dtype]
        first = start // row_bytes
        last = -(-stop // row_bytes)
        parts = []
        for matrix in range(first // height, -(-last // height)):
            rows = (max(0, first - matrix * height), min(height, last - matrix * height))
            if each.is_transposed:
                with self._transposing:  # Several slices need the same expert, whole.
                    parts.append(self._transposed(each, matrix)[slice(*rows)])
            else:
                parts.append(self._rows(each, matrix, *rows))
        data = torch.cat(parts).contiguous().view(torch.uint8).flatten()
        return bytearray(data[start - first * row_bytes : stop - first * row_bytes].numpy().data)

    def close(self) -> None:
        self._source.close()

    def _rows(self, each: Encoded, matrix: int, first: int, last: int) -> Tensor:
        _, height, width = each.shape
        tall, wide = each.block
        values = self._part(each.values, width // (1 + each.is_fp4), matrix * height + first, last - first)
        values = fp4.unpack(values) if each.is_fp4 else values.float()
        if each.scales:
            above = matrix * -(-height // tall) if math.prod(each.scales.shape) > 1 else 0
            count = (last - 1) // tall - first // tall + 1
            scales = self._part(each.scales, -(-width // wide), above + first // tall, count)
            if each.scales.dtype not in FLOATS:
                scales = (scales.view(torch.uint8).float() - 127).exp2()
            by_row = scales.float()[torch.arange(first, last) // tall - first // tall]
            values *= by_row if wide >= width else by_row.repeat_interleave(wide, 1)[:, :width]
        return values.to(DTYPES[each.expanded.dtype])

    def _part(self, tensor: StoredTensor, width: int, first: int, count: int) -> Tensor:
        if tensor.strides:
            return read(self._source, tensor).view(-1, width)[first : first + count]
        return read(self._source, replace(tensor, shape=(0, width)).rows(first, count))
