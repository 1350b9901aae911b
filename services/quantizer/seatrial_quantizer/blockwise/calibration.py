"""Quantizes a model block by block, with the source's activations and the quantized model's side by side."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from seatrial_models.schemes import encode, quantized_inputs
from seatrial_quantizer.blockwise.forward import Forward, Runner, blocks_of, copy_rows, rows_of, running_errors
from seatrial_quantizer.blockwise.gptq import Inputs, solve
from seatrial_quantizer.blockwise.products import Intercepting, quantized_weights
from seatrial_quantizer.blockwise.smoothing import smooth
from seatrial_quantizer.preflight.checkpoint import DTYPES
from seatrial_quantizer.preflight.plan import Entry, Plan

Take = Callable[[Entry, Mapping[str, Tensor]], None]


def in_blocks(plan: Plan) -> list[Entry]:
    """Return the entries that calibration hands on, in order. There are none unless some block is quantized.

    Those that stay unquantized are among them, which saves a second pass over the source to copy them.
    """
    entries = [entry for block in blocks_of(plan.model) for entry in _entries_of(plan, block)]
    return entries if any(entry.scheme for entry in entries) else []


def calibrate(plan: Plan, ids: Tensor, device: torch.device, take: Take) -> None:
    quantized: Tensor | None = None  # The quantized model's hidden states. The source's flow through the model itself.

    def visit(block: str, forward: Forward, hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        nonlocal quantized
        quantized = hidden if quantized is None else quantized
        weights = quantized_weights(plan, block)
        smooth(plan, block, lambda: _states(forward(hidden.clone(), *args, **kwargs)))
        with _Recorder(weights, hidden) as recorder:
            output = forward(hidden.clone(), *args, **kwargs)
        writers = _writers(recorder.outputs, _states(output)[0] - hidden[0])
        wanted = {entry: recorder.outputs[entry] for entry in writers}
        theirs = {entry: inputs for entry, inputs in recorder.inputs.items() if entry not in writers}
        solver = _Solver(weights, theirs, wanted, (hidden - quantized).flatten(0, -2))
        del recorder
        with solver:
            quantized = _states(forward(quantized.clone(), *args, **kwargs))
        for entry in _entries_of(plan, block):
            plain = None if entry.scheme else rows_of(plan.model, entry).to("cpu", DTYPES[entry.stored.dtype])
            take(entry, solver.tensors_of(entry) if plain is None else {"": plain})
        return output

    with running_errors("cannot_calibrate", "Submit it with calibrate: false."):
        runner = Runner(plan, device, lambda entry, target: copy_rows(plan.source, entry.stored, target))
        runner.hidden_states(ids, lambda block: partial(visit, block))


class _Recorder(Intercepting):
    """Keeps what the source's layers take and give. Not an expert's: the two models route different tokens to it."""

    def __init__(self, weights: Mapping[Entry, Tensor], hidden: Tensor) -> None:
        super().__init__(weights)
        self._tokens = hidden[..., 0].numel()
        self._width = hidden.shape[-1]
        self.inputs: dict[Entry, Tensor] = {}
        self.outputs: dict[Entry, Tensor] = {}
        """Only those as wide as the residual stream."""

    def _product(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        output = linear(inputs, weight)
        if ".experts." not in entries[0].slot.name and output[..., 0].numel() == self._tokens:
            self.inputs.setdefault(entries[0], inputs)
            if output.shape[-1] == self._width:
                self.outputs.setdefault(entries[0], output.flatten(0, -2).clone())
        return output


class _Solver(Intercepting):
    """Quantizes each layer just before it first runs, so that it sees the effect of all those before it."""

    def __init__(
        self, weights: Mapping[Entry, Tensor], theirs: dict[Entry, Tensor], wanted: dict[Entry, Tensor], drift: Tensor
    ) -> None:
        super().__init__(weights)
        self._theirs = theirs
        self._wanted = wanted
        """The source's outputs for the layers that add to the residual stream, and its inputs for the others."""
        self._drift = drift
        """By how much the residual stream falls short of the source's. A layer that adds to it aims to close that."""
        self._solved: dict[Entry, dict[str, Tensor]] = {}

    def tensors_of(self, entry: Entry) -> dict[str, Tensor]:
        if entry not in self._solved:  # An expert that no token reached.
            self._solve([entry], self._weights[entry][:0], None)
        return self._solved[entry]

    def _product(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        assert entries[0].scheme is not None
        inputs = quantized_inputs(inputs, entries[0].scheme)
        if (wanted := self._wanted.pop(entries[0], None)) is not None:
            wanted += self._drift
        if entries[0] not in self._solved:
            self._solve(self._fed_alike(entries[0]) or entries, inputs.flatten(0, -2), wanted)
        output = linear(inputs, weight)
        if wanted is not None:
            self._drift = wanted.sub_(output.flatten(0, -2))
        return output

    def _fed_alike(self, entry: Entry) -> list[Entry]:
        """Such as queries, keys and values, which are solved as one layer."""
        return [
            other
            for other, inputs in self._theirs.items()
            if inputs is self._theirs.get(entry)
            and (other.scheme, other.stored.dtype) == (entry.scheme, entry.stored.dtype)
        ]

    def _solve(self, entries: list[Entry], inputs: Tensor, wanted: Tensor | None) -> None:
        scheme = entries[0].scheme
        dtype = DTYPES[entries[0].stored.dtype]
        seen = Inputs(inputs)
        assert scheme is not None
        weights = [self._weights[entry] for entry in entries]
        aim = torch.cat(weights)
        (theirs, *_) = [self._theirs.pop(entry, None) for entry in entries]
        if wanted is not None:
            aim = seen.refit(aim, wanted)
        elif theirs is not None and len(inputs):
            theirs = theirs.flatten(0, -2)
            aim = aim @ seen.translation(theirs) if len(aim) > aim.shape[1] else seen.refit(aim, linear(theirs, aim))
        found = solve(aim.contiguous(), seen, scheme, dtype)
        if not found.scale.isfinite().all():
            raise ArithmeticError(f"the activations of {entries[0].slot.name} are not finite")
        for entry, weight, part in zip(entries, weights, found.split([len(each) for each in weights]), strict=True):
            weight.copy_(part.weight())
            values = (part.values.view(*part.zero.shape, -1) + part.zero[..., None]).view_as(weight)
            tensors = encode(
                values,
                part.scale if scheme.is_fp4 else part.scale.to(dtype),
                part.zero if scheme.zero_points else None,
                scheme,
            )
            self._solved[entry] = {suffix: tensor.cpu() for suffix, tensor in tensors.items()}


def _writers(outputs: Mapping[Entry, Tensor], change: Tensor) -> Sequence[Entry]:
    """The two layers whose outputs add up to what the block adds to the first sequence, if it has such a pair."""
    for pair in combinations(outputs, 2):
        if (change - sum(outputs[entry][: len(change)] for entry in pair)).norm() < 1e-3 * change.norm():
            return pair
    return ()


def _entries_of(plan: Plan, block: str) -> list[Entry]:
    entries = [entry for entry in plan.entries if entry.slot.parameter.startswith(f"{block}.")]
    return sorted(entries, key=lambda entry: entry.scheme is None)


def _states(output: Any) -> Tensor:
    states: Tensor = output[0] if isinstance(output, tuple) else output
    return states
