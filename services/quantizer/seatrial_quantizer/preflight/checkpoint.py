"""Reads stored tensors in slices of rows, so that none needs to be in memory whole."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from seatrial_common.errors import SubmissionError
from seatrial_models.files import Files
from seatrial_quantizer.preflight.headers import StoredTensor

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E8M0": torch.float8_e8m0fnu,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

SLICE_BYTES = 8 * 2**20


def slices(tensor: StoredTensor, multiple: int = 8) -> Iterator[StoredTensor]:
    """Split a tensor into slices of rows. All but the last have a multiple of `multiple` rows.

    The default is 8 because zero points are packed by eights.
    """
    if tensor.size <= SLICE_BYTES or tensor.strides:
        yield tensor
        return
    if len(tensor.shape) > 2:
        tensor = replace(tensor, shape=(math.prod(tensor.shape[:-1]), tensor.shape[-1]))
    rows = tensor.shape[0]
    step = max(1, SLICE_BYTES * rows // tensor.size // multiple) * multiple
    for first in range(0, rows, step):
        yield tensor.rows(first, min(step, rows - first))


def view(tensor: StoredTensor, data: bytearray, start: int) -> Tensor:
    """Return the tensor within `data`, which begins at byte `start` of its file."""
    if not tensor.size:
        return torch.empty(tensor.shape, dtype=DTYPES[tensor.dtype])
    buffer = memoryview(data)[tensor.offset - start : tensor.end - start]
    aligned = (tensor.offset - start) % DTYPES[tensor.dtype].itemsize == 0
    flat = torch.frombuffer(buffer if aligned else bytearray(buffer), dtype=DTYPES[tensor.dtype])
    return flat.as_strided(tensor.shape, tensor.strides).contiguous() if tensor.strides else flat.view(tensor.shape)


def read(source: Files, tensor: StoredTensor) -> Tensor:
    return view(tensor, source.read(tensor.file, tensor.offset, tensor.end), tensor.offset)


def refuse_non_finite(name: str, values: Tensor) -> None:
    if values.is_floating_point() and values.numel() and not all(map(math.isfinite, values.aminmax())):
        raise SubmissionError(
            "non_finite_weights", f"{name} holds NaN or Inf.", "Submit a checkpoint from before it diverged."
        )
