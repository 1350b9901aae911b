"""Quantizes a model block by block, with the source's activations and the quantized model's side by side."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from seatrial_models.files import Files
from seatrial_models.schemes import encode
from seatrial_quantizer.blockwise.gptq import Inputs, solve
from seatrial_quantizer.blockwise.running import Forward, Runner, blocks_of, copy_rows, rows_of, running_errors
from seatrial_quantizer.preflight.checkpoint import DTYPES
from seatrial_quantizer.preflight.plan import Entry, Plan

Take = Callable[[Entry, Mapping[str, Tensor]], None]


def in_blocks(plan: Plan) -> list[Entry]:
    """The entries that calibration decides, in the order in which it hands them on."""
    return [entry for block in blocks_of(plan.model) for entry in _entries_of(plan, block)]


def calibrate(source: Files, plan: Plan, ids: Tensor, device: torch.device, take: Take) -> None:
    quantized: Tensor | None = None  # The quantized model's hidden states. The source's flow through the model itself.

    def visit(block: str, forward: Forward, hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        nonlocal quantized
        quantized = hidden if quantized is None else quantized
        weights = {entry: rows_of(plan.model, entry) for entry in _entries_of(plan, block)}
        with _Recorder(weights, ids.numel()) as recorder:
            output = forward(hidden.clone(), *args, **kwargs)
        writers = _writers(recorder.outputs, _states(output) - hidden)
        solver = _Solver(weights, recorder.outputs, writers, (hidden - quantized).flatten(0, -2))
        with solver:
            quantized = _states(forward(quantized.clone(), *args, **kwargs))
        for entry in weights:
            take(entry, solver.tensors_of(entry))
        return output

    with running_errors("cannot_calibrate", "Submit it with calibrate: false."):
        runner = Runner(plan, device, lambda entry, target: copy_rows(source, entry.stored, target))
        runner.hidden_states(ids, lambda block: partial(visit, block))


class _Intercepting(TorchFunctionMode):
    """Sees every `linear` over the block's weights, whether a module calls it or a loop over stacked experts does."""

    def __init__(self, weights: Mapping[Entry, Tensor]) -> None:
        super().__init__()
        self._weights = weights

    def __torch_function__(self, func: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is linear and len(args) > 1:
            first, size = args[1].data_ptr(), args[1].nbytes
            if entries := [entry for entry, rows in self._weights.items() if 0 <= rows.data_ptr() - first < size]:
                bias = args[2] if len(args) > 2 else (kwargs or {}).get("bias")
                output = self._product(entries, args[0], args[1])
                return output.clone() if bias is None else output + bias
        return func(*args, **(kwargs or {}))

    def _product(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        raise NotImplementedError


class _Recorder(_Intercepting):
    """Keeps the source's outputs. An expert has none to aim at, since the two models route different tokens to it."""

    def __init__(self, weights: Mapping[Entry, Tensor], tokens: int) -> None:
        super().__init__(weights)
        self._tokens = tokens
        self.outputs: dict[Entry, Tensor] = {}

    def _product(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        output = linear(inputs, weight)
        if ".experts." not in entries[0].slot.name and output[..., 0].numel() == self._tokens:
            self.outputs.setdefault(entries[0], output.flatten(0, -2))
        return output


class _Solver(_Intercepting):
    """Quantizes each layer just before it first runs, so that it sees the effect of all those before it."""

    def __init__(
        self, weights: Mapping[Entry, Tensor], wanted: dict[Entry, Tensor], writers: Sequence[Entry], drift: Tensor
    ) -> None:
        super().__init__(weights)
        self._wanted, self._writers = wanted, writers
        self._drift = drift
        """By how much the residual stream falls short of the source's. A layer that adds to it aims to close that."""
        self._last: tuple[Tensor, Inputs] | None = None
        self._solved: dict[Entry, dict[str, Tensor]] = {}

    def tensors_of(self, entry: Entry) -> dict[str, Tensor]:
        if entry not in self._solved:  # An expert that no token reached.
            self._solve(entry, Inputs(self._weights[entry][:0]), None)
        return self._solved[entry]

    def _product(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        wanted = self._wanted.pop(entries[0], None)
        writes = wanted is not None and entries[0] in self._writers
        if wanted is not None and writes:
            wanted += self._drift
        for entry in (entry for entry in entries if entry not in self._solved):
            if self._last is None or self._last[0] is not inputs:
                self._last = None  # Frees the last Hessian before the next is made.
                self._last = inputs, Inputs(inputs.flatten(0, -2))
            self._solve(entry, self._last[1], wanted)
        output = linear(inputs, weight)
        if wanted is not None and writes:
            self._drift = wanted - output.flatten(0, -2)
        return output

    def _solve(self, entry: Entry, seen: Inputs, wanted: Tensor | None) -> None:
        weight, scheme, dtype = self._weights[entry], entry.scheme, DTYPES[entry.stored.dtype]
        assert scheme is not None
        found = solve(weight if wanted is None else seen.refit(weight, wanted), seen, scheme, dtype)
        if not found.scale.isfinite().all():
            raise ArithmeticError(f"the activations of {entry.slot.name} are not finite")
        weight.copy_(found.weight())
        values = (found.values.view(*found.zero.shape, -1) + found.zero[..., None]).view_as(weight)
        tensors = encode(values, found.scale.to(dtype), found.zero if scheme.zero_points else None, scheme)
        self._solved[entry] = {suffix: tensor.cpu() for suffix, tensor in tensors.items()}


def _writers(outputs: Mapping[Entry, Tensor], change: Tensor) -> Sequence[Entry]:
    """The two layers whose outputs add up to what the block adds to the residual stream, if it has such a pair."""
    change = change.flatten(0, -2)[:256]
    for pair in combinations([entry for entry, output in outputs.items() if output.shape[1] == change.shape[1]], 2):
        if (change - sum(outputs[entry][:256] for entry in pair)).norm() < 1e-3 * change.norm():
            return pair
    return ()


def _entries_of(plan: Plan, block: str) -> list[Entry]:
    return [entry for entry in plan.entries if entry.scheme and entry.slot.parameter.startswith(f"{block}.")]


def _states(output: Any) -> Tensor:
    states: Tensor = output[0] if isinstance(output, tuple) else output
    return states
