"""Intercepts the matrix products of a block as it runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from seatrial_models.schemes import quantized_inputs
from seatrial_quantizer.blockwise.forward import rows_of
from seatrial_quantizer.preflight.plan import Entry, Plan


def quantized_weights(plan: Plan, block: str) -> dict[Entry, Tensor]:
    """Return the weights of a loaded block that the plan quantizes."""
    entries = (entry for entry in plan.entries if entry.scheme and entry.slot.parameter.startswith(f"{block}."))
    return {entry: rows_of(plan.model, entry) for entry in entries}


class LinearInterceptor(TorchFunctionMode):
    """Passes each `linear` over these weights to `_linear`, whether a module or a loop over experts calls it."""

    def __init__(self, weights: Mapping[Entry, Tensor]) -> None:
        super().__init__()
        self._weights = weights

    def __torch_function__(self, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is linear and len(args) > 1:
            first = args[1].data_ptr()
            size = args[1].nbytes
            if entries := [entry for entry, rows in self._weights.items() if 0 <= rows.data_ptr() - first < size]:
                bias = args[2] if len(args) > 2 else (kwargs or {}).get("bias")
                output = self._linear(entries, args[0], args[1])
                return output if bias is None else output + bias
        return func(*args, **(kwargs or {}))

    def _linear(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        raise NotImplementedError


class InputQuantizer(LinearInterceptor):
    """Quantizes each layer's inputs, as the serving kernel does."""

    def _linear(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        assert entries[0].scheme is not None
        return linear(quantized_inputs(inputs, entries[0].scheme), weight)
