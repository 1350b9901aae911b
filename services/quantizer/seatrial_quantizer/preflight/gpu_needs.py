"""Estimates what a model needs of a GPU that it shares with others. Importing this loads no torch."""

from seatrial_common.contract.predict import LORA_FAMILIES
from seatrial_common.records.artifacts import GpuNeeds
from seatrial_models.configs import context_of
from seatrial_quantizer.preflight.fit import ServingSetup

_LEAST_CACHED_TOKENS = 65536
"""Lets a model with a short context still serve many requests at once."""
_SPARE_TOKENS = 4096
"""vLLM keeps some blocks of its cache for itself, and rounds each sequence up to whole blocks."""
_SERVER_BYTES = 3 * 2**30
"""What vLLM may take beyond the least working memory: CUDA's context, and the logits of a full batch."""
_PROCESS_BYTES = 2 * 2**30
"""CUDA's context and the working buffers of a job, or of the process that holds a reward model."""


def gpu_needs(serving: ServingSetup, job_bytes: int) -> GpuNeeds | None:
    """Return what a model's server and jobs need, with a cache that holds the model's whole context.

    Return None for a family whose cache may hold more than the keys and values that its config shows.
    """
    model = serving.model
    context = context_of(model.settings)
    per_token = model.cached_values(1, 1) * (4 if serving.runs_in_float32 else 2)
    if not (context and per_token and model.settings.get("model_type") in LORA_FAMILIES):
        return None
    cache = per_token * (max(context, _LEAST_CACHED_TOKENS) + _SPARE_TOKENS)
    reward = serving.reward_bytes + _PROCESS_BYTES if serving.reward_bytes else 0  # `needs` counts its file once.
    server = sum(serving.needs.values()) + cache + reward + _SERVER_BYTES
    return GpuNeeds(job=job_bytes + _PROCESS_BYTES, server=server, cache=cache)
