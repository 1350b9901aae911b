"""Reads an adapter's low-rank factors. It needs only numpy, since torch would take longer to load than all the rest."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from seatrial_common.errors import SubmissionError
from seatrial_models.files import Files
from seatrial_quantizer.adapters.changes import Change
from seatrial_quantizer.adapters.repos import Adapter
from seatrial_quantizer.preflight.headers import StoredTensor

Matrix = NDArray[np.float32]

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def factors_of(adapter: Adapter, change: Change) -> tuple[Matrix, Matrix]:
    """Return the LoRA matrices A and B of one change, with the scale multiplied into B."""
    assert change.down is not None
    assert change.up is not None
    down, up = (_read(adapter.files, each) for each in (change.down, change.up))
    return down, up * np.float32(adapter.config.scale_of(change.module, change.rank))


def prefetched(adapter: Adapter) -> Adapter:
    """Return the adapter with its weights in memory.

    Its hundreds of small tensors would otherwise each be a request.
    """
    return replace(adapter, files=_InMemory(adapter.files, adapter.weights))


class _InMemory(Files):
    def __init__(self, source: Files, name: str) -> None:
        self._data = bytearray().join(source.chunks(name))

    def size(self, name: str) -> int:
        return len(self._data)

    def read(self, name: str, start: int, stop: int) -> bytearray:
        return self._data[start:stop]


def _read(files: Files, tensor: StoredTensor) -> Matrix:
    flat = np.frombuffer(files.read(tensor.file, tensor.offset, tensor.end), _TYPES[tensor.dtype])
    steps = [stride * flat.itemsize for stride in tensor.strides or (tensor.shape[1], 1)]
    stored = as_strided(flat, tensor.shape, steps)
    # A bfloat16 is the upper half of a float32.
    values = (stored.astype(np.uint32) << 16).view(np.float32) if tensor.dtype == "BF16" else stored
    if not np.isfinite(values).all():
        remedy = "Submit a checkpoint from before it diverged."
        raise SubmissionError("non_finite_weights", f"{tensor.name} holds NaN or Inf.", remedy)
    return np.array(values, np.float32, order="C")
