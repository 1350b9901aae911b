"""One request's keys and values, and its attention over them."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from seatrial_predictor.engines.embedded.lora import Lora
from seatrial_predictor.engines.embedded.model import PROMPT, Feed, reserved
from seatrial_predictor.engines.port import GenerationRequest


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
    length: int
    lora: Lora | None = None

    def add(self, feed: Feed["KVCache"]) -> tuple[Tensor, Tensor]:
        """Assign slots to the new tokens.

        Return how far back each slot lies from each new token, and whether that token may attend to it.
        """
        new = slice(self.length, self.length + len(feed.tokens))
        if new.stop > len(self.candidate_ids):
            self._grow(slots_for(self.request, feed.position - len(self.request.prompt)) - len(self.candidate_ids))
        self.length = new.stop
        if feed.candidate_ids[0] != PROMPT:
            self.positions[new] = feed.position
            self.candidate_ids[new] = torch.tensor(feed.candidate_ids)
        distances = self.positions[new, None] - self.positions[: new.stop]
        candidate_ids = self.candidate_ids[: new.stop]
        return distances, (distances >= 0) & (
            (candidate_ids == PROMPT) | (candidate_ids == self.candidate_ids[new, None])
        )

    def _grow(self, slots: int) -> None:
        self.cache = pad(self.cache, (0, 0, 0, slots))
        self.positions = pad(self.positions, (0, slots))
        self.candidate_ids = pad(self.candidate_ids, (0, slots))


class Attention:
    """Computes one request's attention in one step.

    The heads that share keys are rows of one query, so that the keys are read once.
    """

    def __init__(self, feed: Feed[KVCache], qkv: Tensor, attended: Tensor, windows: Collection[int | None]) -> None:
        """Prepare the views and masks. Each layer writes its projections to `qkv`, and reads `attended`."""
        distances, past = feed.state.add(feed)
        self.positions = distances[:, 0]
        self.cache = cache = feed.state.cache[:, :, :, : feed.state.length]
        _, _, shared, length, size = cache.shape
        count = len(qkv)
        heads = qkv.shape[1] - 2 * shared
        halves = 2 if count % 2 == 0 and shared % 2 and not qkv.is_cuda else 1  # Two threads share odd heads unevenly.
        grouped = halves, count // halves, shared, heads // shared, size
        self._queries, self._attended = (
            tensor.view(grouped).permute(2, 0, 1, 3, 4) for tensor in (qkv[:, :heads], attended)
        )
        self._fresh = qkv[:, heads:].view(count, 2, shared, size).permute(1, 2, 0, 3)
        self._slots = cache[:, :, :, -count:].unbind()
        self._keys, self._values = (
            tensor.unbind() for tensor in cache[:, :, :, None].expand(-1, -1, -1, halves, -1, -1).unbind(1)
        )
        self._masks = {}
        for window in windows:
            mask = torch.where(past & (distances < window) if window else past, 0.0, -torch.inf)
            self._masks[window] = mask.repeat_interleave(heads // shared, 0).view(1, halves, -1, length)

    def store(self, layer: int) -> None:
        self._slots[layer].copy_(self._fresh)

    def attend(self, layer: int, window: int | None) -> None:
        queries = self._queries.flatten(2, 3)
        attended = scaled_dot_product_attention(queries, self._keys[layer], self._values[layer], self._masks[window])
        self._attended.copy_(attended.view_as(self._attended))
