"""Finds the weights that a checkpoint holds in FP8 or MXFP4, and refuses any other quantization. It loads no torch.

Each such weight is then described as if it lay expanded in a file of its own, which `expansion` provides.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from seatrial_common.errors import SubmissionError
from seatrial_models.configs import Json
from seatrial_quantizer.preflight.headers import FLOATS, StoredTensor

DESCRIPTIONS = ("quantization_config", "quantization", "compression_config")
"""The keys under which a config describes a quantization."""

_FP8 = ("F8_E4M3", "F8_E5M2")
_EXPONENTS = ("U8", "F8_E8M0")
_MX_BLOCK = 32
_QUANTIZED_PART = re.compile(r"\.(qweight|weight_packed|weight_scale|weight_scale_inv|SCB|absmax)$|_blocks$")
_MASK = re.compile(r"\.(masked_)?bias$|position_ids$|mask$|_extra_state$")


@dataclass(frozen=True)
class Encoded:
    """An FP8 or MXFP4 weight: a stack of matrices, with a scale for each block of each matrix."""

    values: StoredTensor
    scales: StoredTensor | None
    expanded: StoredTensor
    shape: tuple[int, int, int]
    block: tuple[int, int]
    is_fp4: bool = False
    """FP4 has two values in each byte, the first in its low bits."""
    is_transposed: bool = False


def find_encoded(
    stored: Mapping[str, StoredTensor], description: Json
) -> tuple[dict[str, StoredTensor], list[Encoded]]:
    """Return all tensors as they will be read after expansion, and the encoded weights among them."""
    floats = [each for each in stored.values() if each.dtype in FLOATS]
    dtype = max(floats, key=lambda each: each.size).dtype if floats else "BF16"
    encoded = [found for each in stored.values() if (found := _as_fp4(each, stored, dtype))]
    scaled = [(each, _scales_of(each.name, stored)) for each in stored.values() if each.dtype in _FP8]
    is_cast = not description and not any(scales for _, scales in scaled)
    encoded += [_as_fp8(each, scales, description, dtype) for each, scales in scaled if scales or is_cast]
    used = {part.name for each in encoded for part in (each.values, each.scales) if part}
    plain = {name: each for name, each in stored.items() if name not in used}
    for name, each in plain.items():
        is_packed = each.dtype not in FLOATS and len(each.shape) > 1 and not _MASK.search(name)
        if _QUANTIZED_PART.search(name) or (description and is_packed):
            method = str(description.get("quant_method") or "")[:64]
            raise already_quantized(f"it has {name}, of {each.dtype}{f', by {method}' if method else ''}")
    return plain | {each.expanded.name: each.expanded for each in encoded}, encoded


def already_quantized(sign: str) -> SubmissionError:
    remedy = "Submit the model in full precision, FP8 or MXFP4."
    return SubmissionError("already_quantized", f"The model is quantized already: {sign}.", remedy)


def _scales_of(name: str, stored: Mapping[str, StoredTensor]) -> StoredTensor | None:
    names = (f"{name}_scale_inv", f"{name}_scale", re.sub(r"weight(_packed)?$", "weight_scale", name))
    found = (stored.get(each) for each in (*names, re.sub(r"weight$", "scale", name)) if each != name)
    return next(filter(None, found), None)


def _as_fp4(values: StoredTensor, stored: Mapping[str, StoredTensor], dtype: str) -> Encoded | None:
    """Describe a tensor as MXFP4, if it is. gpt-oss stacks and transposes its experts; others store plain matrices."""
    if values.dtype not in ("U8", "I8") or len(values.shape) < 2:
        return None
    stacked = values.name.endswith("_blocks") and len(values.shape) == 4
    name = values.name.removesuffix("_blocks" if stacked else "_packed")
    scales = stored.get(f"{name}_scales") if stacked else _scales_of(values.name, stored)
    if scales is None or scales.dtype not in _EXPONENTS or not scales.shape:
        return None
    *stack, rows, blocks = (1, *scales.shape)
    shape = (math.prod(stack), rows, blocks * _MX_BLOCK)
    if math.prod(shape) != 2 * values.size or values.shape[: len(stack)] != scales.shape[:-1]:
        return None
    shown = (*stack[1:], shape[2], rows) if stacked else (*stack[1:], rows, shape[2])
    return Encoded(values, scales, _expanded(name, values, dtype, shown), shape, (1, _MX_BLOCK), True, stacked)


def _as_fp8(values: StoredTensor, scales: StoredTensor | None, description: Json, dtype: str) -> Encoded:
    *stack, rows, columns = (1, 1, *values.shape)
    shape = (math.prod(stack), rows, columns)
    block = (rows, columns)
    if scales and math.prod(scales.shape) not in (1, shape[0]):
        grid = scales.shape[-2:] if len(scales.shape) == len(values.shape) else (scales.shape[-1], 1)
        fits = len(grid) == 2 and shape[0] * math.prod(grid) == math.prod(scales.shape) > 0
        sizes = [_block_size(*each, description) for each in zip(block, grid, strict=True)] if fits else [0, 0]
        if not all(sizes):
            message = f"{scales.name} has shape {list(scales.shape)}, which does not fit {list(values.shape)}."
            raise SubmissionError("config_mismatch", message, "Upload the config that was saved with these weights.")
        block = (sizes[0], sizes[1])
    if scales and scales.dtype not in (*FLOATS, *_EXPONENTS):
        raise already_quantized(f"{scales.name} is {scales.dtype}")
    return Encoded(values, scales, _expanded(values.name, values, dtype, values.shape), shape, block)


def _block_size(length: int, count: int, description: Json) -> int:
    """Return the block size that splits `length` into `count` blocks, or 0 if none does.

    The last block may be short, so the size that the config declares is tried first.
    """
    declared = re.findall(r"'(?:weight_block_size|block_structure)': \[(\d+), (\d+)\]", repr(description))
    sizes = (*(int(size) for pair in declared for size in pair), length // count if length % count == 0 else 0)
    return next((size for size in sizes if size and -(-length // size) == count), 0)


def _expanded(name: str, values: StoredTensor, dtype: str, shape: tuple[int, ...]) -> StoredTensor:
    return StoredTensor(name, f"{values.file}#{values.offset}", 0, dtype, shape, computed_from=values)
