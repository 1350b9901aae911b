"""Gives each layer its profile's scheme, or the nearest one in which the format's readers can load it."""

import math
from collections import defaultdict

from seatrial_models.groups import BLOCK, best_group_size
from seatrial_models.schemes import Scheme, scheme_of
from seatrial_quantizer.preflight.architecture import Slot
from seatrial_quantizer.preflight.fit import FP8_ARITHMETIC
from seatrial_quantizer.request import QuantizeRequest

_FEW = 0.05
"""The share of the weights that may stay unquantized for want of whole blocks."""


def assign_schemes(slots: list[Slot], order: QuantizeRequest) -> tuple[Scheme | None, dict[Slot, Scheme], list[str]]:
    """The model's scheme, that of each layer which gets one, and the notes."""
    group_size = order.group_size or best_group_size(slot.shape[1] for slot in slots)
    if (scheme := scheme_of(order.profile, group_size)) is None:
        return None, {}, []
    notes = []
    experts = [slot for slot in slots if slot.first_row is not None]
    dense = [slot for slot in slots if slot.first_row is None]
    if scheme.group_rows > 1 and _weights(_fitting(dense, scheme)) < (1 - _FEW) * _weights(dense):
        scheme = Scheme(8, floating=True)
        notes.append(f"Its layers do not divide into blocks of {BLOCK}, so each channel has a scale, as in t0.")
    schemes = dict.fromkeys(_fitting(dense, scheme), scheme)
    if experts:
        theirs, how = _for_experts(experts, scheme, group_size)
        schemes |= dict.fromkeys(experts, theirs)
        notes += [f"The experts {how}. That is the nearest that transformers can load."] if theirs != scheme else []
    capability = order.target.capability if order.target and order.target.engine == "vllm" else None
    if scheme.floating and scheme.quantizes_inputs and capability and capability < FP8_ARITHMETIC:
        notes.append(f"GPUs of compute capability {capability} have no FP8 arithmetic, so it saves only memory there.")
    return scheme, schemes, notes


def _fitting(slots: list[Slot], scheme: Scheme) -> list[Slot]:
    """Of layers that vLLM fuses, only the last may end in a short block, and all or none are quantized."""
    fused = defaultdict[object, list[Slot]](list)
    for slot in slots:
        fused[slot.fusion].append(slot)
    return [
        slot
        for *first, last in fused.values()
        if last.shape[1] % (scheme.group_size or 1) == 0 and not any(it.shape[0] % scheme.group_rows for it in first)
        for slot in (*first, last)
    ]


def _for_experts(experts: list[Slot], scheme: Scheme, group_size: int) -> tuple[Scheme, str]:
    """transformers takes all to have one scheme: packed integers without zero points, or FP8 by channel."""
    if scheme.bits == 8:
        how = "have a scale for each channel, as in t0" if scheme.floating else "take unquantized inputs, as in s0"
        return Scheme(8, floating=scheme.floating), how
    if any(slot.shape[1] % group_size for slot in experts):
        return Scheme(8), "are int8, since no group divides their width"
    return Scheme(4, group_size), "are integers, as in q4" if scheme.floating else "have no zero points"


def _weights(slots: list[Slot]) -> int:
    return sum(math.prod(slot.shape) for slot in slots)
