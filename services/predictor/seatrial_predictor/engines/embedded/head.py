"""The output layer, which can find the best logits while it reads half as many bytes."""

import torch
from torch import Tensor

from seatrial_common.contract.predict import MAX_SCREEN_BYTES
from seatrial_predictor.engines.embedded.kernel import PANEL
from seatrial_predictor.engines.embedded.linear import CompiledLinear, Linear
from seatrial_predictor.engines.embedded.panels import Operands, Panels
from seatrial_predictor.engines.embedded.weights import Weight

_MOST_ROWS = 2
"""With more rows, arithmetic takes longer than reading the layer, and there is more to compute again."""
_LEAST_TOKENS_FOR_EACH = 512
"""Screening saves time only if there are so many tokens for each logit that must be exact."""
_STEPS_BEFORE_COPY = 32
"""The copy is made once it would have served so many steps, so that a start or a health probe never waits for it."""
_LEAST_EXACT = 16
"""These hold most of the probability, so log-probabilities stay close even when only the best token matters."""
_MARGIN = 5 / 12**0.5
"""Five standard deviations of a weight's rounding error, in steps."""


class Head:
    """Computes logits. If only the best are needed, it screens with an 8-bit copy and then computes those exactly."""

    def __init__(self, linear: Linear) -> None:
        self._linear = linear
        self._screen: _Screen | None = None
        self._steps = 0
        height, width = linear.shape
        self._panels = None
        if isinstance(linear, CompiledLinear) and linear.panels.layout.bits > 8:
            self._panels = linear.panels if height % PANEL == 0 and height * width <= MAX_SCREEN_BYTES else None

    def __call__(self, hidden: Tensor, best: int | None) -> Tensor:
        """Return the logits, of which at least the `best` highest in each row are exact. With None, all are."""
        is_few = best and len(hidden) <= _MOST_ROWS and best * _LEAST_TOKENS_FOR_EACH <= self._linear.shape[0]
        if not (self._panels and best and is_few):
            return self._linear(hidden)
        self._steps += 1
        if self._steps <= _STEPS_BEFORE_COPY:
            return self._linear(hidden)
        self._screen = self._screen or _Screen(self._panels)
        return self._screen(hidden, best)


class _Screen:
    def __init__(self, exact: Panels) -> None:
        self._exact = exact
        values = torch.empty(exact.shape, dtype=torch.int8)
        steps = torch.empty(len(values), 1)
        for block in exact.blocks():
            rows = exact.rows(torch.arange(block.start, block.stop))
            steps[block] = rows.abs().amax(1, keepdim=True).clamp_(min=1e-30) / 127
            values[block] = rows.div_(steps[block]).round_()
        self._rough = Panels(Weight.of_integers(values, steps))
        self._margins = _MARGIN * steps.view(-1, PANEL).amax(1)

    def __call__(self, hidden: Tensor, best: int) -> Tensor:
        """Estimate every logit, and compute again each panel whose highest logit may be among the best."""
        operands = Operands(len(hidden), self._exact.shape, hidden.device)
        operands.inputs.copy_(hidden)
        self._rough.multiply(operands)
        peaks = operands.outputs.unflatten(1, (-1, PANEL)).amax(2)
        margins = hidden.norm(dim=1, keepdim=True) * self._margins
        bar = (peaks - margins).topk(min(max(best, _LEAST_EXACT), peaks.shape[1])).values[:, -1:]
        self._exact.multiply(operands, (peaks + margins >= bar).any(0).nonzero().flatten().contiguous())
        return operands.outputs
