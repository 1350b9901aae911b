"""Checks that vLLM can load a model, has room for it, and can split it over its GPUs. Importing this loads no torch."""

from dataclasses import dataclass, replace
from itertools import product
from typing import assert_never

from seatrial_common.contract.profiles import Profile
from seatrial_common.errors import SubmissionError
from seatrial_models.groups import BLOCK, FP4_GROUP, best_group_size, expert_group_size
from seatrial_quantizer.preflight.dimensions import Dimensions

FP8_ARITHMETIC = 8.9
"""The least compute capability with FP8 arithmetic. Below it, vLLM expands FP8 weights as it multiplies."""
_LEAST_CAPABILITY = 7.5
"""vLLM's image is built with CUDA 13, which has no code for older GPUs."""
_BFLOAT16 = 8.0
_PREFERS_HUMMING = 9.0
"""There vLLM picks its Humming kernel for integer experts, and that takes only scales in groups."""
_MARLIN_HIDDEN_MULTIPLE = 128
_UNSTABLE_IN_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
"""Without bfloat16, vLLM runs these families in float32, which none of its quantized kernels takes."""
_ADAPTER_SLOTS = 4
"""The adapters that a shared server keeps on the GPU. vLLM allocates their memory at its start."""
_NO_INT8_KERNELS = 10.0
_USABLE_SHARE = 0.92
"""The share of a GPU's memory that vLLM 0.35 takes by default."""
_WORKING_BYTES = 2**30
"""The memory for activations and CUDA graphs."""
_HALF = 2
_GPU_COUNTS = (1, 2, 4, 8)
_CLOSEST_FIRST = (Profile.S0, Profile.Q4Z, Profile.Q4, Profile.NONE)
_STACKED_EXPERTS = ("gpt_oss", "llama4_text")


@dataclass(frozen=True)
class ServingSetup:
    """A way to serve a model with vLLM: a profile, some GPUs and a context length."""

    model: Dimensions
    profile: Profile
    gpus: int
    gpu_memory: int | None
    context: int
    reward_bytes: int
    group_size: int | None = None
    capability: float | None = None
    adapter_rank: int = 0
    """The rank of the adapters that the server keeps room for."""

    @property
    def runs_in_float32(self) -> bool:
        lacks_bfloat16 = self.capability is not None and self.capability < _BFLOAT16
        return lacks_bfloat16 and self.model.settings.get("model_type") in _UNSTABLE_IN_FLOAT16

    @property
    def needs(self) -> dict[str, int]:
        """The bytes needed on each GPU, by purpose.

        The reward model is on one GPU, and vLLM takes no more of the others than it has there.
        """
        widening = 2 if self.runs_in_float32 else 1
        width = _HALF * widening
        return {
            "the weights": weight_bytes(self.model, self.profile) * widening // self.gpus,
            f"keys and values of {self.context} tokens": self.model.cached_values(self.context, self.gpus) * width,
            "adapters": _ADAPTER_SLOTS * self.model.adapter_values(self.adapter_rank) * width // self.gpus,
            "the reward model": self.reward_bytes,
            "working memory": _WORKING_BYTES,
        }

    def memory_fault(self) -> str | None:
        """Explain why the model does not fit the GPUs' memory, or return None if it does."""
        needed = sum(self.needs.values())
        if self.gpu_memory is None or needed <= (usable := self.gpu_memory * _USABLE_SHARE):
            return None
        parts = ", ".join(f"{size / 1e9:.1f} for {part}" for part, size in self.needs.items() if size)
        where = f"each of {self.gpus} GPUs" if self.gpus > 1 else "its GPU"
        return f"In {self.profile} it needs {needed / 1e9:.1f} GB on {where}, and can have {usable / 1e9:.1f}: {parts}."

    def split_fault(self) -> str | None:
        """Explain why vLLM's tensor parallelism cannot split the model over the GPUs, or return None if it can."""
        model = self.model
        gpus = self.gpus
        if model.heads % gpus:
            return f"Its {model.heads} attention heads do not divide over {gpus} GPUs."
        if model.kv_heads % gpus and gpus % model.kv_heads:
            return f"Its {model.kv_heads} key-value heads do not divide over {gpus} GPUs."
        group = self._group
        if self.profile is Profile.FP8_BLOCK and gpus > 1:  # Rows share scales too.
            keys = model.kv_heads * model.head_width
            if keys % group == 0 and max(1, model.kv_heads // gpus) * model.head_width % group:
                return f"Its {model.kv_heads} key-value heads do not divide into whole blocks over {gpus} GPUs."
        for width in model.split_widths:
            if width % gpus:
                return f"A layer's width of {width} does not divide over {gpus} GPUs."
            if width % group == 0 and width // gpus % group:
                return f"A layer has {width // group} groups of {group} weights, which do not divide over {gpus} GPUs."
        return None

    @property
    def _group(self) -> int:
        if self.profile.has_a_choice_of_groups:
            return self.group_size or best_group_size([self.model.hidden, *self.model.split_widths])
        return {Profile.NVFP4: FP4_GROUP, Profile.FP8_BLOCK: BLOCK}.get(self.profile, 1)

    @property
    def has_kernels(self) -> bool:
        if self.capability is None:
            return True
        if self.capability < _LEAST_CAPABILITY:
            return False
        if self.profile is Profile.NONE:
            return True
        if self.runs_in_float32 or (self.profile is Profile.W8A8 and self.capability >= _NO_INT8_KERNELS):
            return False
        gets_marlin = self.capability != _PREFERS_HUMMING and self.model.hidden % _MARLIN_HIDDEN_MULTIPLE == 0
        return gets_marlin or not self._has_int8_experts_by_channel

    @property
    def _has_int8_experts_by_channel(self) -> bool:
        """Whether the experts are integers whose width no group divides."""
        if not self.model.expert_width or self.profile in (Profile.T0, Profile.FP8_BLOCK):
            return False
        gpus = self.gpus if self.profile in (Profile.S0, Profile.W8A8) else 1
        return expert_group_size([self.model.hidden, self.model.expert_width], gpus) is None

    @property
    def loads(self) -> bool:
        """Whether vLLM can load this profile, as far as the config shows. The job's plan catches other families."""
        settings = self.model.settings
        stacked = settings.get("model_type") in _STACKED_EXPERTS or settings.get("enable_moe_block")
        return self.profile is Profile.NONE or not stacked

    @property
    def works(self) -> bool:
        return self.loads and self.has_kernels and not (self.split_fault() or self.memory_fault())


def weight_bytes(model: Dimensions, profile: Profile) -> int:
    return int(model.projected * _bits(profile) / 8) + model.others * _HALF


def stacked_experts(profile: Profile, remedy: str = "Submit it with profile none.") -> SubmissionError:
    message = f"vLLM cannot load this model in {profile}: its experts are saved as one tensor, which stays unquantized."
    return SubmissionError("unsupported_by_engine", message, remedy)


def refuse_unservable(serving: ServingSetup) -> None:
    """Raise an error, with a way that would work, if vLLM cannot serve the model in this way."""
    if not serving.loads:
        raise stacked_experts(serving.profile, _remedy(serving))
    if not serving.has_kernels:
        message = f"vLLM cannot run it in {serving.profile} on GPUs of compute capability {serving.capability}."
        raise SubmissionError("unsupported_by_gpu", message, _remedy(serving, "on other GPUs"))
    if fault := serving.split_fault():
        raise SubmissionError("does_not_divide", fault, _remedy(serving))
    if fault := serving.memory_fault():
        raise SubmissionError("does_not_fit", fault, _remedy(serving))


def _remedy(serving: ServingSetup, otherwise: str = "on hardware whose GPUs have more memory") -> str:
    """Suggest the closest profile, the fewest GPUs, or a pair of the two, with which the model can be served."""
    ways = [f"with profile {each}" for each in _CLOSEST_FIRST if replace(serving, profile=each).works][:1]
    ways += [f"on {_hardware(count)}" for count in _GPU_COUNTS if replace(serving, gpus=count).works][:1]
    ways += ["with dedicated: true"] if replace(serving, adapter_rank=0).works else []
    for count, profile in product(_GPU_COUNTS, _CLOSEST_FIRST):
        if not ways and replace(serving, profile=profile, gpus=count).works:
            ways.append(f"with profile {profile} on {_hardware(count)}")
    return f"Submit it {', or '.join(ways or [otherwise])}."


def _hardware(count: int) -> str:
    return f"a hardware profile with num_gpus {count}"


def _bits(profile: Profile) -> float:
    """Return the bits per weight, including the scales of the largest groups."""
    match profile:
        case Profile.Q4 | Profile.Q4Z:
            return 4.125
        case Profile.NVFP4:
            return 4.5
        case Profile.S0 | Profile.T0 | Profile.FP8_BLOCK | Profile.W8A8:
            return 8
        case Profile.NONE:
            return 16
    assert_never(profile)
