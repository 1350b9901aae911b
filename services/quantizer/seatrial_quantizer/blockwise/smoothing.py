"""Moves the outliers of a layer's inputs into its weights, before the inputs are rounded to int8.

It is SmoothQuant (Xiao et al., 2023), also between the MLP's two halves, and by powers of two, which round nothing.
"""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor
from torch.nn.functional import linear

from seatrial_quantizer.blockwise.forward import rows_of
from seatrial_quantizer.blockwise.products import LinearInterceptor, quantized_weights
from seatrial_quantizer.preflight.plan import Entry, Plan

_FEEDS = {
    "input_layernorm": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.qkv_proj"),
    "post_attention_layernorm": ("mlp.gate_proj", "mlp.up_proj", "mlp.gate_up_proj"),
    "mlp.up_proj": ("mlp.down_proj",),
}
"""For each module, the layers that read its output channels in most families. `smooth` verifies each pair."""
_STRENGTH = 0.7
_MAX_OCTAVES = 6


def smooth(plan: Plan, block: str, run: Callable[[], Tensor]) -> None:
    """Rescale the loaded block's weights. A rescaling that changes the block's output is undone."""
    if not (pairs := list(_pairs(plan, block))):
        return
    with _PeakRecorder(weights := quantized_weights(plan, block)) as recorder:
        before = run()
    for source, readers in pairs:
        outputs = rows_of(plan.model, source)
        columns = torch.cat([weights[each] for each in readers]).abs().amax(0)
        octaves = _STRENGTH * _log2(recorder.peaks.get(readers[0], columns)) - (1 - _STRENGTH) * _log2(columns)
        factors = (octaves - octaves.median()).round().clamp(-_MAX_OCTAVES, _MAX_OCTAVES).exp2()
        for multipliers in (factors, 1 / factors):  # The second undoes the first.
            outputs.view(len(outputs), -1).div_(multipliers[:, None])
            for each in readers:
                weights[each].mul_(multipliers)
            if multipliers is factors and (run() - before).norm() <= 1e-5 * before.norm():
                break


def _pairs(plan: Plan, block: str) -> Iterator[tuple[Entry, list[Entry]]]:
    entries = {entry.slot.parameter: entry for entry in plan.entries if entry.slot.parameter.startswith(f"{block}.")}
    for name, names in _FEEDS.items():
        source = entries.get(f"{block}.{name}.weight")
        readers = [entry for each in names if (entry := entries.get(f"{block}.{each}.weight"))]
        takes_int8 = readers and all(each.scheme and each.scheme.integer_inputs for each in readers)
        if source and takes_int8 and all(each.slot.shape[1] == source.slot.shape[0] for each in readers):
            yield source, readers


def _log2(sizes: Tensor) -> Tensor:
    return sizes.clamp(min=1e-8).log2()


class _PeakRecorder(LinearInterceptor):
    """Records the largest magnitude of each input channel of each layer."""

    def __init__(self, weights: Mapping[Entry, Tensor]) -> None:
        super().__init__(weights)
        self.peaks: dict[Entry, Tensor] = {}

    def _linear(self, entries: list[Entry], inputs: Tensor, weight: Tensor) -> Tensor:
        if inputs.numel():
            self.peaks[entries[0]] = inputs.flatten(0, -2).abs().amax(0)
        return linear(inputs, weight)
