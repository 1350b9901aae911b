"""Finds where each tensor lies in a safetensors file, from its header alone. Importing this loads no torch."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from pydantic import BaseModel, NonNegativeInt, TypeAdapter

from seatrial_common.errors import SubmissionError
from seatrial_models.files import LISTING_BYTES, Files

FLOATS = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}
"""The types that unquantized weights come in."""
ITEM_BYTES = {
    **FLOATS,
    "I64": 8,
    "I32": 4,
    "I16": 2,
    "I8": 1,
    "U8": 1,
    "BOOL": 1,
    "F8_E4M3": 1,
    "F8_E5M2": 1,
    "F8_E8M0": 1,
}

CONNECTIONS = 8


@dataclass(frozen=True)
class StoredTensor:
    """The location, type and shape of a tensor in a checkpoint."""

    name: str
    file: str
    offset: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    """Set only for a pickled view whose elements are not stored in order."""
    computed_from: "StoredTensor | None" = None
    """Set for a tensor that is expanded or merged as it is read, and whose file is therefore not a real one."""

    @property
    def position(self) -> tuple[str, int]:
        """The real file and offset that are read for it. Tensors are best read in this order."""
        return self.computed_from.position if self.computed_from else (self.file, self.offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype]

    @property
    def end(self) -> int:
        if self.strides is None:
            return self.offset + self.size
        last = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + (last + 1) * ITEM_BYTES[self.dtype]

    def rows(self, first: int, count: int) -> "StoredTensor":
        step = self.strides[0] if self.strides else math.prod(self.shape[1:])
        return replace(self, offset=self.offset + first * step * ITEM_BYTES[self.dtype], shape=(count, *self.shape[1:]))


class _Entry(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


_HEADER = TypeAdapter(dict[str, _Entry])


def read_headers(source: Files, files: Sequence[str]) -> dict[str, StoredTensor]:
    return {each.name: each for each in list_tensors(source, files)}


def list_tensors(source: Files, files: Sequence[str]) -> list[StoredTensor]:
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return [each for found in pool.map(lambda file: _read(source, file), files) for each in found]


def _read(source: Files, file: str) -> list[StoredTensor]:
    size = source.size(file)
    if size < 8:
        raise truncated(file, size)
    lead = source.peek(file, 0, 8)
    if lead == b"version ":
        raise SubmissionError("lfs_pointer", f"{file} is only a Git LFS pointer.", "Run `git lfs pull`.")
    start = 8 + int.from_bytes(lead, "little")
    if start > LISTING_BYTES:
        raise corrupt(file, f"it does not begin as safetensors do, with a header of at most {LISTING_BYTES:,} bytes")
    if start > size:
        raise truncated(file, size)
    try:
        header = dict(json.loads(source.peek(file, 8, start)))
        header.pop("__metadata__", None)
        entries = _HEADER.validate_python(header)
    except (ValueError, TypeError, RecursionError):
        raise corrupt(file, "its header cannot be read") from None
    tensors = []
    reached = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        first, last = entry.data_offsets
        tensor = StoredTensor(name, file, start + first, entry.dtype, entry.shape)
        if first < reached or (entry.dtype in ITEM_BYTES and tensor.size != last - first):
            raise corrupt(file, f"the place of {name} does not fit its shape")
        if start + last > size:
            raise truncated(file, size)
        tensors.append(tensor)
        reached = last
    return tensors


def truncated(file: str, size: int) -> SubmissionError:
    return SubmissionError("truncated_file", f"{file} is truncated: it ends after {size:,} bytes.", "Upload it again.")


def corrupt(file: str, why: str) -> SubmissionError:
    return SubmissionError("corrupt_weights", f"{file} is damaged: {why}.", "Upload it again.")
