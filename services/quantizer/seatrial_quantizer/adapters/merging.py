"""Merges an adapter into its base as the base is read, so that nothing after it needs to know of it."""

import math
import threading
from collections.abc import Mapping
from functools import lru_cache

import torch
from torch import Tensor

from seatrial_models.files import Files
from seatrial_quantizer.adapters.changes import Change
from seatrial_quantizer.adapters.factors import factors_of
from seatrial_quantizer.adapters.repos import Adapter
from seatrial_quantizer.preflight.checkpoint import DTYPES, read
from seatrial_quantizer.preflight.headers import CONNECTIONS, ITEM_BYTES, StoredTensor


def tensors_of(adapter: Adapter, change: Change) -> tuple[Tensor, Tensor]:
    """Return the LoRA matrices A and B of one change as torch tensors."""
    down, up = factors_of(adapter, change)
    return torch.from_numpy(down), torch.from_numpy(up)


class MergedFiles(Files):
    """The base's files, plus one virtual file for each changed tensor, which is computed as it is read."""

    def __init__(self, base: Files, adapter: Adapter, changes: Mapping[str, Change]) -> None:
        self._base = base
        self._adapter = adapter
        self._factors = lru_cache(2 * CONNECTIONS)(lambda change: tensors_of(adapter, change))
        self._reading_factors = threading.Lock()
        # Each lies in a file of its own.
        self.tensors = {
            name: StoredTensor(
                name, f"{change.base.file}#{name}", 0, change.base.dtype, change.shape, computed_from=change.base
            )
            for name, change in changes.items()
        }
        self._changes = {self.tensors[name].file: change for name, change in changes.items()}

    def size(self, name: str) -> int:
        change = self._changes.get(name)
        return math.prod(change.shape) * ITEM_BYTES[change.base.dtype] if change else self._base.size(name)

    def read(self, name: str, start: int, stop: int) -> bytearray:
        if (change := self._changes.get(name)) is None:
            return self._base.read(name, start, stop)
        row_bytes = math.prod(change.shape[1:]) * ITEM_BYTES[change.base.dtype]
        first = start // row_bytes
        rows = self._rows(change, first, -(-stop // row_bytes)).to(DTYPES[change.base.dtype])
        data = rows.contiguous().flatten().view(torch.uint8)
        return bytearray(data[start - first * row_bytes : stop - first * row_bytes].numpy().data)

    def close(self) -> None:
        self._base.close()
        self._adapter.files.close()

    def _rows(self, change: Change, first: int, last: int) -> Tensor:
        files = self._adapter.files if change.replacement else self._base
        values = read(files, (change.replacement or change.base).rows(first, last - first)).float()
        if change.down:
            with self._reading_factors:  # Or each slice of a tensor would download them.
                down, up = self._factors(change)
            values = values + (down.T[first:last] @ up.T if change.is_transposed else up[first:last] @ down)
        if change.magnitude:
            magnitudes = read(self._adapter.files, change.magnitude.rows(first, last - first)).float()
            values *= (magnitudes / torch.linalg.vector_norm(values, dim=1))[:, None]
        return values
