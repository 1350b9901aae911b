"""Quantizes a model block by block, with the source's activations and the quantized model's side by side."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from seatrial_models.schemes import encode, quantized_inputs
from seatrial_quantizer.blockwise.forward import Forward, Runner, blocks_of, copy_rows, forward_pass_errors, rows_of
from seatrial_quantizer.blockwise.gptq import InputStatistics, solve
from seatrial_quantizer.blockwise.products import LinearInterceptor, quantized_weights
from seatrial_quantizer.blockwise.smoothing import smooth
from seatrial_quantizer.preflight.checkpoint import DTYPES
from seatrial_quantizer.preflight.plan import Entry, Plan

WriteEntry = Callable[[Entry, Mapping[str, Tensor]], None]


def calibrated_entries(plan: Plan) -> list[Entry]:
    """Return the entries that calibration hands on, in order. There are none unless some block is quantized.

    Those that stay unquantized are among them, which saves a second pass over the source to copy them.
    """
    entries = [entry for block in blocks_of(plan.model) for entry in _entries_of(plan, block)]
    return entries if any(entry.scheme for entry in entries) else []


def calibrate(plan: Plan, ids: Tensor, device: torch.device, write: WriteEntry) -> None:
    """Run the token sequences through the model, quantize each block with GPTQ, and pass its tensors to `write`."""
    quantized: Tensor | None = None  # The quantized model's hidden states. The source's flow through the model itself.

    def visit(block: str, forward: Forward, hidden: Tensor, *args: Any, **kwargs: Any) -> Any:
        nonlocal quantized
        quantized = hidden if quantized is None else quantized
        weights = quantized_weights(plan, block)
        smooth(plan, block, lambda: _states(forward(hidden.clone(), *args, **kwargs)))
        with _Recorder(weights, hidden) as recorder:
            output = forward(hidden.clone(), *args, **kwargs)
        residual_writers = _residual_writers(recorder.outputs, _states(output)[0] - hidden[0])
        target_outputs = {entry: recorder.outputs[entry] for entry in residual_writers}
        source_inputs = {entry: inputs for entry, inputs in recorder.inputs.items() if entry not in residual_writers}
        solver = _Solver(weights, source_inputs, target_outputs, (hidden - quantized).flatten(0, -2))
        del recorder
        with solver:
            quantized = _states(forward(quantized.clone(), *args, **kwargs))
        for entry in _entries_of(plan, block):
            plain = None if entry.scheme else rows_of(plan.model, entry).to("cpu", DTYPES[entry.stored.dtype])
            write(entry, solver.tensors_of(entry) if plain is None else {"": plain})
        return output

    with forward_pass_errors("cannot_calibrate", "Submit it with calibrate: false."):
        runner = Runner(plan, device, lambda entry, target: copy_rows(plan.source, entry.stored, target))
        runner.hidden_states(ids, lambda block: partial(visit, block))


class _Recorder(LinearInterceptor):
    """Records the inputs and outputs of the source's layers. It skips experts: the two models route differently."""

    def __init__(self, weights: Mapping[Entry, Tensor], hidden: Tensor) -> None:
        super().__init__(weights)
        self._tokens = hidden[..., 0].numel()
        self._width = hidden.shape[-1]
        self.inputs: dict[Entry, Tensor] = {}
        self.outputs: dict[Entry, Tensor] = {}
        """Only the outputs that are as wide as the residual stream."""

    def _linear(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        output = linear(inputs, weight)
        if ".experts." not in entries[0].slot.name and output[..., 0].numel() == self._tokens:
            self.inputs.setdefault(entries[0], inputs)
            if output.shape[-1] == self._width:
                self.outputs.setdefault(entries[0], output.flatten(0, -2).clone())
        return output


class _Solver(LinearInterceptor):
    """Quantizes each layer just before it first runs, so that it sees the effect of all those before it."""

    def __init__(
        self,
        weights: Mapping[Entry, Tensor],
        source_inputs: dict[Entry, Tensor],
        target_outputs: dict[Entry, Tensor],
        drift: Tensor,
    ) -> None:
        super().__init__(weights)
        self._source_inputs = source_inputs
        self._target_outputs = target_outputs
        """The source's outputs for the layers that add to the residual stream, and its inputs for the others."""
        self._drift = drift
        """By how much the residual stream falls short of the source's. A layer that adds to it aims to close that."""
        self._solved: dict[Entry, dict[str, Tensor]] = {}

    def tensors_of(self, entry: Entry) -> dict[str, Tensor]:
        if entry not in self._solved:  # An expert that no token reached.
            self._solve([entry], self._weights[entry][:0], None)
        return self._solved[entry]

    def _linear(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        assert entries[0].scheme is not None
        inputs = quantized_inputs(inputs, entries[0].scheme)
        if (target_outputs := self._target_outputs.pop(entries[0], None)) is not None:
            target_outputs += self._drift
        if entries[0] not in self._solved:
            self._solve(self._sharing_inputs(entries[0]) or entries, inputs.flatten(0, -2), target_outputs)
        output = linear(inputs, weight)
        if target_outputs is not None:
            self._drift = target_outputs.sub_(output.flatten(0, -2))
        return output

    def _sharing_inputs(self, entry: Entry) -> list[Entry]:
        """Return the layers with the same inputs as this one, such as queries, keys and values, to solve as one."""
        return [
            other
            for other, inputs in self._source_inputs.items()
            if inputs is self._source_inputs.get(entry)
            and (other.scheme, other.stored.dtype) == (entry.scheme, entry.stored.dtype)
        ]

    def _solve(self, entries: list[Entry], inputs: Tensor, target_outputs: Tensor | None) -> None:
        scheme = entries[0].scheme
        dtype = DTYPES[entries[0].stored.dtype]
        statistics = InputStatistics(inputs)
        assert scheme is not None
        weights = [self._weights[entry] for entry in entries]
        target_weight = torch.cat(weights)
        (source_inputs, *_) = [self._source_inputs.pop(entry, None) for entry in entries]
        if target_outputs is not None:
            target_weight = statistics.refit(target_weight, target_outputs)
        elif source_inputs is not None and len(inputs):
            source_inputs = source_inputs.flatten(0, -2)
            target_weight = (
                target_weight @ statistics.translation(source_inputs)
                if len(target_weight) > target_weight.shape[1]
                else statistics.refit(target_weight, linear(source_inputs, target_weight))
            )
        solution = solve(target_weight.contiguous(), statistics, scheme, dtype)
        if not solution.scale.isfinite().all():
            raise ArithmeticError(f"the activations of {entries[0].slot.name} are not finite")
        for entry, weight, part in zip(entries, weights, solution.split([len(each) for each in weights]), strict=True):
            weight.copy_(part.weight())
            values = (part.values.view(*part.zero.shape, -1) + part.zero[..., None]).view_as(weight)
            tensors = encode(
                values,
                part.scale if scheme.is_fp4 else part.scale.to(dtype),
                part.zero if scheme.zero_points else None,
                scheme,
            )
            self._solved[entry] = {suffix: tensor.cpu() for suffix, tensor in tensors.items()}


def _residual_writers(outputs: Mapping[Entry, Tensor], change: Tensor) -> Sequence[Entry]:
    """Return the two layers whose outputs sum to what the block adds to the first sequence, if it has such a pair."""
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
