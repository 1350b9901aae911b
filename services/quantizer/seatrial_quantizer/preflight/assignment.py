"""Gives each layer its profile's scheme, or the nearest one in which the format's readers can load it."""

import math
from collections import defaultdict

from seatrial_models.groups import BLOCK, best_group_size, expert_group_size
from seatrial_models.schemes import Scheme, scheme_of
from seatrial_quantizer.preflight.architecture import Slot
from seatrial_quantizer.preflight.fit import FP8_ARITHMETIC
from seatrial_quantizer.request import QuantizeRequest

_MAX_UNQUANTIZED_SHARE = 0.05
"""The share of the weights that may stay unquantized for want of whole blocks."""


def assign_schemes(slots: list[Slot], request: QuantizeRequest) -> tuple[Scheme | None, dict[Slot, Scheme], list[str]]:
    """Return the model's scheme, the scheme of each layer that is quantized, and notes for the submitter."""
    group_size = request.group_size or best_group_size(slot.shape[1] for slot in slots)
    if (scheme := scheme_of(request.profile, group_size)) is None:
        return None, {}, []
    notes = []
    experts = [slot for slot in slots if slot.first_row is not None]
    dense = [slot for slot in slots if slot.first_row is None]
    if scheme.group_rows > 1 and _weights(_fitting(dense, scheme)) < (1 - _MAX_UNQUANTIZED_SHARE) * _weights(dense):
        scheme = Scheme(8, floating=True)
        notes.append(f"Its layers do not divide into blocks of {BLOCK}, so each channel has a scale, as in t0.")
    schemes = dict.fromkeys(_fitting(dense, scheme), scheme)
    if experts:
        gpus = request.target.num_gpus if request.target else 1
        expert_scheme, difference = _for_experts(experts, scheme, group_size, gpus)
        schemes |= dict.fromkeys(experts, expert_scheme)
        if expert_scheme != scheme:
            notes.append(f"The experts {difference}. That is the nearest that transformers and vLLM load.")
    capability = request.target.capability if request.target and request.target.engine == "vllm" else None
    if scheme.floating and scheme.quantizes_inputs and capability and capability < FP8_ARITHMETIC:
        notes.append(f"GPUs of compute capability {capability} have no FP8 arithmetic, so it saves only memory there.")
    return scheme, schemes, notes


def _fitting(slots: list[Slot], scheme: Scheme) -> list[Slot]:
    """Return the layers whose shapes fit a scheme.

    Of layers that vLLM fuses, only the last may end in a short block, and all or none are quantized.
    """
    fused = defaultdict[object, list[Slot]](list)
    for slot in slots:
        fused[slot.fusion].append(slot)
    return [
        slot
        for *first, last in fused.values()
        if last.shape[1] % (scheme.group_size or 1) == 0
        and not any(each.shape[0] % scheme.group_rows for each in first)
        for slot in (*first, last)
    ]


def _for_experts(experts: list[Slot], scheme: Scheme, group_size: int, gpus: int) -> tuple[Scheme, str]:
    """Return the experts' scheme and a description of how it differs.

    transformers takes all experts to have one scheme: packed integers without zero points, or FP8 by channel. Of
    vLLM's kernels for integer experts, only Marlin takes a scale for each channel, and Hopper GPUs get another.
    """
    if scheme.bits == 8 and scheme.floating:
        return Scheme(8, floating=True), "have a scale for each channel, as in t0"
    int8 = Scheme(8, expert_group_size((slot.shape[1] for slot in experts), gpus))
    if scheme.bits == 8:
        groups = f" in groups of {int8.group_size}" if int8.group_size else ""
        return int8, f"are int8{groups}, and take unquantized inputs"
    if any(slot.shape[1] % group_size for slot in experts):
        return int8, f"are int8, since groups of {group_size} do not divide their width"
    return Scheme(4, group_size), "are integers, as in q4" if scheme.floating else "have no zero points"


def _weights(slots: list[Slot]) -> int:
    return sum(math.prod(slot.shape) for slot in slots)
