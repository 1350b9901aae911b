"""Loads and caches LoRA adapters, and applies them to the rows of a batch in the embedded engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import torch
from safetensors.torch import load_file
from torch import Tensor

from seatrial_common.contract.manifest import ADAPTER_WEIGHTS
from seatrial_common.errors import SubmissionError
from seatrial_predictor.engines.embedded import codegen, lora_kernel

T = TypeVar("T")

Factors = dict[str, tuple[Tensor, Tensor]]
"""For each layer, A as `[rank, inputs]` and B as `[rank, outputs]`."""

_FEW_ROWS = 16
"""With more rows of one adapter, torch's matrix product is the faster."""


class Layer(NamedTuple):
    """One of the linear layers that a projection stacks, with the offset of its outputs."""

    name: str
    shape: tuple[int, int]
    offset: int
    permutation: Tensor | None
    """The order of the layer's outputs, if the projection has changed it."""


class Adapters(Generic[T]):
    """Keeps the most recently used adapters in memory. The others are read from the disk again, in milliseconds."""

    def __init__(self, budget: int, prepare: Callable[[Factors], T]) -> None:
        self._budget = budget
        self._prepare = prepare
        self._kept: dict[Path, tuple[T, int]] = {}

    def get(self, folder: Path) -> T:
        if (kept := self._kept.pop(folder, None)) is None:
            kept = self._prepare(_factors_in(folder)), (folder / ADAPTER_WEIGHTS).stat().st_size
        while self._kept and sum(size for _, size in self._kept.values()) + kept[1] > self._budget:
            del self._kept[next(iter(self._kept))]
        self._kept[folder] = kept
        return kept[0]

    def drop(self, folder: Path) -> None:
        self._kept.pop(folder, None)


@dataclass(frozen=True)
class _Part:
    down: Tensor
    up: Tensor
    offset: int


class Lora:
    """One adapter's factors, arranged in the order of the decoder's projections."""

    def __init__(self, factors: Factors, projections: Sequence[Sequence[Layer]], device: torch.device) -> None:
        check_adapter_shapes(factors, {layer.name: layer.shape for layers in projections for layer in layers})
        # In one piece, which the system gets back whole.
        memory = torch.empty(sum(each.numel() for pair in factors.values() for each in pair), device=device)
        free = memory

        def placed(values: Tensor) -> Tensor:
            nonlocal free
            taken, free = free[: values.numel()], free[values.numel() :]
            return taken.view(values.shape).copy_(values)

        def part(layer: Layer) -> _Part:
            down, up = factors[layer.name]
            return _Part(
                placed(down), placed(up if layer.permutation is None else up[:, layer.permutation]), layer.offset
            )

        self.parts = [[part(layer) for layer in layers if layer.name in factors] for layers in projections]
        sizes = (each.shape[1] for pair in factors.values() for each in pair)
        fits = device.type == "cpu" and codegen.parallel_for() and not any(size % lora_kernel.STRIDE for size in sizes)
        self.table = torch.tensor([_table_rows(parts) for parts in self.parts]) if fits else None


class Batch:
    """Adds each request's adapter to that request's rows of one step."""

    def __init__(self, adapters: Sequence[Lora | None], sizes: Sequence[int]) -> None:
        self._whole: list[tuple[slice, Lora]] = []
        rows = []
        for lora, size, end in zip(adapters, sizes, accumulate(sizes), strict=True):
            if lora and lora.table is not None and size <= _FEW_ROWS:
                rows += [(row, lora.table.data_ptr()) for row in range(end - size, end)]
            elif lora:
                self._whole.append((slice(end - size, end), lora))
        self._rows = torch.tensor(rows)
        self._where = self._rows.data_ptr(), len(rows)
        self._kernel = lora_kernel.compiled() if rows else None

    def add(self, projection: int, inputs: Tensor, outputs: Tensor) -> None:
        if self._kernel:
            inputs = inputs.contiguous()
            sides = inputs.data_ptr(), inputs.shape[1], outputs.data_ptr(), outputs.stride(0)
            self._kernel(*sides, *self._where, projection)
        for rows, lora in self._whole:
            for part in lora.parts[projection]:
                outputs[rows, part.offset : part.offset + part.up.shape[1]].addmm_(inputs[rows] @ part.down.T, part.up)


def check_adapter_shapes(factors: Factors, shapes: dict[str, tuple[int, int]]) -> None:
    """Raise unless each of the adapter's layers matches a layer of the model in name and shape."""
    for name, (down, up) in factors.items():
        if shapes.get(name) != (up.shape[1], down.shape[1]) or len(down) != len(up):
            message = f"The adapter's {name} fits no layer of the model."
            raise SubmissionError("adapter_mismatch", message, "Name the model that it was trained on in base_repo.")


def _table_rows(parts: Sequence[_Part]) -> list[list[int]]:
    """Return one projection's rows of the table that the kernel reads, in the layout of `lora_kernel.PART`."""
    rows = [[part.down.data_ptr(), part.up.data_ptr(), len(part.down), part.offset, part.up.shape[1]] for part in parts]
    return rows + [[0] * len(lora_kernel.PART)] * (lora_kernel.MAX_PARTS - len(parts))


def _factors_in(folder: Path) -> Factors:
    tensors = load_file(folder / ADAPTER_WEIGHTS)
    layers = [name.removesuffix(".lora_A.weight") for name in tensors if name.endswith(".lora_A.weight")]
    return {
        layer.removeprefix("base_model.model."): (
            tensors[f"{layer}.lora_A.weight"],
            tensors[f"{layer}.lora_B.weight"].T,
        )
        for layer in layers
    }
