"""Chooses between the kernel and torch's matrix products, which use AMX, bfloat16 and VNNI through oneDNN.

torch needs the weight unpacked for each call, so it can win only with many rows, on a processor with those
instructions. Whether it does there is timed, once for each kind of layer.
"""

import time
from collections.abc import Callable

import torch

from seatrial_predictor.engines.embedded.codegen import FEATURES
from seatrial_predictor.engines.embedded.panels import Operands, Panels

Product = Callable[[Panels, Operands], None]

_LEAST_ROWS = 64
_LEAST_VALUES = 2**20
"""In a smaller layer, converting the inputs and outputs costs more than a faster product saves."""
_LEAST_GAIN = 1.1
_MOST_ERROR = 0.02
"""Rounding stays far below this. oneDNN's sums of 8-bit products saturate, and pass it, if it is kept from VNNI."""

_fastest: dict[object, Product] = {}


def in_bfloat16(weight: Panels, operands: Operands) -> None:
    inputs = operands.inputs.bfloat16()
    for block in weight.blocks():
        operands.outputs[:, block] = inputs @ weight.in_bfloat16(block)


def in_int8(weight: Panels, operands: Operands) -> None:
    """Multiply by each input's high byte and by its low byte. One byte would lose too much beside a row's outliers."""
    steps = operands.inputs.abs().amax(1, keepdim=True).clamp_(min=1e-30) / 127
    scaled = operands.inputs / steps
    high = scaled.round()
    inputs = torch.cat([high.to(torch.int8), scaled.sub_(high).mul_(254).round_().to(torch.int8)])
    for block in weight.blocks():
        values, scales = weight.in_int8(block)
        coarse, fine = torch._int_mm(inputs, values).float().chunk(2)
        torch.mul(coarse.add_(fine, alpha=1 / 254).mul_(steps), scales, out=operands.outputs[:, block])


def products_for(weight: Panels) -> list[Product]:
    """Return those of torch's products that suit this weight and this processor."""
    products: list[Product] = []
    if weight.shape[0] * weight.shape[1] >= _LEAST_VALUES:
        if FEATURES.get("avx512bf16") or FEATURES.get("amx-bf16"):
            products.append(in_bfloat16)
        is_int8 = weight.layout.integer and weight.layout.bits == 8 and not weight.layout.has_zeros
        if is_int8 and weight.groups == 1 and FEATURES.get("avx512vnni"):
            products.append(in_int8)
    return products


def fastest(products: list[Product], weight: Panels, operands: Operands) -> Product:
    """Return the fastest of these products and the kernel. The first call for a kind of layer tries them all."""
    if not products or operands.repeatable or len(operands.inputs) < _LEAST_ROWS:
        return Panels.multiply
    kind = weight.layout, weight.shape, weight.groups, len(operands.inputs).bit_length()
    if kind not in _fastest:
        times: dict[Product, float] = {Panels.multiply: _seconds(Panels.multiply, weight, operands) / _LEAST_GAIN}
        expected = operands.outputs.clone()
        for product in products:
            seconds = _seconds(product, weight, operands)
            if (operands.outputs - expected).norm() <= _MOST_ERROR * expected.norm():
                times[product] = seconds
        _fastest[kind] = min(times, key=times.__getitem__)
    return _fastest[kind]


def _seconds(product: Product, weight: Panels, operands: Operands) -> float:
    """Time the quicker of two calls, since oneDNN compiles its code in the first."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        product(weight, operands)
        times.append(time.perf_counter() - started)
    return min(times)
