"""Estimates a job's memory in bytes. The estimates for the host, which the job asks for, err high."""

from dataclasses import dataclass
from typing import Self

from seatrial_models.configs import Json
from seatrial_quantizer.preflight.dimensions import Dimensions
from seatrial_quantizer.texts import FIDELITY_TOKENS, WINDOW

BASE_BYTES = 2**30
_FLOAT = 4
_CUDA_BYTES = 3 * 2**30
"""The host memory for CUDA's libraries and its context."""


@dataclass(frozen=True)
class Shape:
    """The sizes of a model that decide how much memory its jobs need."""

    hidden: int
    widest: int
    vocabulary: int
    block: int
    """The parameters of one block, at most."""

    @classmethod
    def of(cls, settings: Json, weight_bytes: int) -> Self:
        def number(*keys: str, otherwise: int) -> int:
            values = (settings.get(key) for key in keys)
            return next((each for each in values if isinstance(each, int) and 0 < each < 2**20), otherwise)

        # A wrapper's text_config may leave out what equals its class's defaults.
        hidden = number("hidden_size", "n_embd", "d_model", otherwise=4096)
        widest = max(hidden, number("intermediate_size", "ffn_dim", "n_inner", otherwise=4 * hidden))
        layers = number("num_hidden_layers", "n_layer", "num_layers", otherwise=24)
        return cls(hidden, widest, number("vocab_size", otherwise=2**18), weight_bytes // 2 // layers)

    def activations(self, tokens: int) -> int:
        return tokens * (4 * self.widest + 12 * self.hidden)


def fidelity_bytes(shape: Shape) -> int:
    in_a_block = 2 * shape.block + shape.activations(FIDELITY_TOKENS)
    at_the_head = shape.vocabulary * (shape.hidden + 6 * WINDOW)
    return BASE_BYTES + _FLOAT * max(in_a_block, at_the_head)


def calibration_bytes(shape: Shape, tokens: int) -> int:
    solving = 4 * shape.widest**2 + 8 * shape.widest * shape.hidden
    in_a_block = 2 * shape.block + 2 * shape.activations(tokens) + solving
    return BASE_BYTES + _FLOAT * max(in_a_block, shape.vocabulary * shape.hidden)


def gpu_job_host_bytes(shape: Shape) -> int:
    """Return the host memory to calibrate or measure on a GPU. The host holds a block or the embeddings at a time."""
    return BASE_BYTES + _CUDA_BYTES + _FLOAT * max(shape.block, shape.vocabulary * shape.hidden)


def calibration_gpu_bytes(model: Dimensions, tokens: int) -> int:
    """Return the least GPU memory for calibration: a block, its inputs, and three Hessians of its widest layer."""
    widest = max([model.hidden, *model.split_widths])
    block = model.projected // model.layers if model.layers else 0
    return _FLOAT * (block + 3 * widest**2 + tokens * (widest + 4 * model.hidden))


def adapter_job_bytes(size: int) -> int:
    """Return the memory to store an adapter, whose file is held once as it came, and twice in float32."""
    return BASE_BYTES + 5 * size
