"""Linear layers whose weights stay quantized in memory."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from seatrial_predictor.engines.embedded import codegen
from seatrial_predictor.engines.embedded.panels import Operands, Panels
from seatrial_predictor.engines.embedded.products import fastest, products_for
from seatrial_predictor.engines.embedded.weights import Weight


class CompiledLinear:
    """A linear layer that multiplies by its packed weight with the CPU kernel, unless torch is faster."""

    def __init__(self, weight: Weight) -> None:
        self.panels = Panels(weight)
        self.shape = self.panels.shape
        self._products = products_for(self.panels)

    def __call__(self, inputs: Tensor) -> Tensor:
        operands = Operands(len(inputs), self.shape, inputs.device)
        operands.inputs.copy_(inputs)
        self.multiply(operands)
        return operands.outputs

    def multiply(self, operands: Operands) -> None:
        fastest(self._products, self.panels, operands)(self.panels, operands)

    def rows(self, ids: Tensor) -> Tensor:
        """Return dequantized rows of the weight, so that an embedding and a tied head are held only once."""
        return self.panels.rows(ids)


class DequantizingLinear:
    """A linear layer that dequantizes its weight for each call. It runs wherever torch does."""

    def __init__(self, weight: Weight) -> None:
        self.shape = len(weight.words), weight.width
        self._weight = weight

    def __call__(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self._weight.dense())

    def multiply(self, operands: Operands) -> None:
        operands.outputs.copy_(self(operands.inputs))

    def rows(self, ids: Tensor) -> Tensor:
        return self._weight[ids].dense()


Linear = CompiledLinear | DequantizingLinear


def linear_on(device: torch.device, weight: Weight) -> Linear:
    return (
        CompiledLinear(weight)
        if device.type == "cpu" and codegen.parallel_for()
        else DequantizingLinear(weight.to(device))
    )
