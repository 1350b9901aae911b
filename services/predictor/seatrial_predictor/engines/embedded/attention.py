"""One request's keys and values, and its attention over them."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from seatrial_predictor.engines.embedded import attention_kernel, codegen
from seatrial_predictor.engines.embedded.lora import Lora
from seatrial_predictor.engines.embedded.model import PROMPT, Feed, reserved
from seatrial_predictor.engines.port import GenerationRequest

_FEW_TOKENS = 32
"""For more tokens than this, torch computes the attention."""
_NO_WINDOW = 2**31 - 1


def slots_for(request: GenerationRequest, generated: int) -> int:
    """Return how many tokens a request's cache must hold once each candidate has generated that many."""
    return len(request.prompt) + request.candidates * reserved(request, generated)


@dataclass
class KVCache:
    """A request's keys and values: the prompt's once, and then all candidates' in the order they were generated."""

    request: GenerationRequest
    cache: Tensor
    """`[layers, 2, heads, slots, head size]`"""
    positions: Tensor
    candidate_ids: Tensor
    """Each slot's position and candidate, in 32 bits."""
    length: int
    lora: Lora | None = None

    def add(self, feed: Feed["KVCache"]) -> None:
        """Assign slots to the new tokens."""
        new = slice(self.length, self.length + len(feed.tokens))
        if new.stop > len(self.candidate_ids):
            self._grow(slots_for(self.request, feed.position - len(self.request.prompt)) - len(self.candidate_ids))
        self.length = new.stop
        if feed.candidate_ids[0] != PROMPT:
            self.positions[new] = feed.position
            self.candidate_ids[new] = torch.tensor(feed.candidate_ids)

    def _grow(self, slots: int) -> None:
        self.cache = pad(self.cache, (0, 0, 0, slots))
        self.positions = pad(self.positions, (0, slots))
        self.candidate_ids = pad(self.candidate_ids, (0, slots))


class Attention(ABC):
    """One request's attention in one step. Each layer writes its projections to `qkv`, and reads `attended`."""

    def __init__(self, state: KVCache, qkv: Tensor) -> None:
        self.cache = state.cache[:, :, :, : state.length]
        self.positions = state.positions[state.length - len(qkv) : state.length]
        self._fresh = qkv[:, -2 * self.cache.shape[2] :].unflatten(1, (2, -1)).permute(1, 2, 0, 3)
        self._slots = self.cache[:, :, :, -len(qkv) :].unbind()

    def store(self, layer: int) -> None:
        self._slots[layer].copy_(self._fresh)

    @abstractmethod
    def attend(self, layer: int, window: int | None) -> None: ...


class CompiledAttention(Attention):
    """Attention in the CPU kernel."""

    def __init__(self, state: KVCache, qkv: Tensor, attended: Tensor) -> None:
        super().__init__(state, qkv)
        _, _, shared, capacity, size = state.cache.shape
        self._kernel = attention_kernel.compiled(shared, qkv.shape[1] // shared - 2, size)
        rows = qkv.data_ptr(), qkv.stride(0), attended.data_ptr(), attended.stride(0), len(qkv)
        self._arguments = *rows, state.positions.data_ptr(), state.candidate_ids.data_ptr(), state.length, capacity
        self._start, self._layer_bytes = state.cache.data_ptr(), state.cache[0].nbytes

    def attend(self, layer: int, window: int | None) -> None:
        self._kernel(*self._arguments, self._start + layer * self._layer_bytes, min(window or _NO_WINDOW, _NO_WINDOW))


class TorchAttention(Attention):
    """Attention in torch. The heads that share keys are rows of one query, so that the keys are read once."""

    def __init__(self, state: KVCache, qkv: Tensor, attended: Tensor, windows: Collection[int | None]) -> None:
        super().__init__(state, qkv)
        _, _, shared, length, size = self.cache.shape
        count = len(qkv)
        heads = qkv.shape[1] - 2 * shared
        halves = 2 if count % 2 == 0 and shared % 2 and not qkv.is_cuda else 1  # Two threads share odd heads unevenly.
        grouped = halves, count // halves, shared, heads // shared, size
        self._queries, self._attended = (
            tensor.view(grouped).permute(2, 0, 1, 3, 4) for tensor in (qkv[:, :heads], attended)
        )
        self._keys, self._values = (
            tensor.unbind() for tensor in self.cache[:, :, :, None].expand(-1, -1, -1, halves, -1, -1).unbind(1)
        )
        distances = self.positions[:, None] - state.positions[:length]
        owners = state.candidate_ids[:length]
        past = (distances >= 0) & ((owners == PROMPT) | (owners == owners[-count:, None]))
        self._masks = {}
        for window in windows:
            mask = torch.where(past & (distances < window) if window else past, 0.0, -torch.inf)
            self._masks[window] = mask.repeat_interleave(heads // shared, 0).view(1, halves, -1, length)

    def attend(self, layer: int, window: int | None) -> None:
        queries = self._queries.flatten(2, 3)
        attended = scaled_dot_product_attention(queries, self._keys[layer], self._values[layer], self._masks[window])
        self._attended.copy_(attended.view_as(self._attended))


def attention_for(feed: Feed[KVCache], qkv: Tensor, attended: Tensor, windows: Collection[int | None]) -> Attention:
    """Give a feed's tokens their slots, and prepare their attention."""
    feed.state.add(feed)
    suits_kernel = qkv.is_cpu and len(qkv) <= _FEW_TOKENS and qkv.shape[2] % attention_kernel.TILE == 0
    if suits_kernel and codegen.parallel_for():
        return CompiledAttention(feed.state, qkv, attended)
    return TorchAttention(feed.state, qkv, attended, windows)
