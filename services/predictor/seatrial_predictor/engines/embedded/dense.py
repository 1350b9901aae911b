"""Every other family: transformers' own model with the weights expanded, and a forward pass for each request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seatrial_models.causal import load_causal_lm
from seatrial_predictor.engines.embedded.model import PROMPT, Feed
from seatrial_predictor.engines.port import GenerationRequest


@dataclass
class KVCache:
    prompt: list[int]
    cache: Any = None
    owners: list[int] = field(default_factory=list)
    """Of the cache's rows. Empty while its one row is the prompt."""


class Dense:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.device = device
        self._model = load_causal_lm(folder, device)

    def bytes_for(self, order: GenerationRequest) -> int:
        config = self._model.config
        share = (getattr(config, "num_key_value_heads", None) or 1) / getattr(config, "num_attention_heads", 1)
        per_token = 2 * config.num_hidden_layers * config.hidden_size * self._model.dtype.itemsize
        tokens = order.candidates * (len(order.prompt) + order.params.max_output_tokens)
        return int(per_token * tokens * (share if hasattr(config, "num_key_value_heads") else 1))

    def open(self, order: GenerationRequest) -> tuple[KVCache, int]:
        """The prompt is read in one go with its last token, since some rotations depend on its whole length."""
        return KVCache(order.prompt), len(order.prompt) - 1

    def step(self, feeds: Sequence[Feed[KVCache]]) -> Sequence[Tensor]:
        return [self._forward(feed) for feed in feeds]

    def _forward(self, feed: Feed[KVCache]) -> Tensor:
        memory = feed.state
        ids = [feed.state.prompt]
        if feed.owners[0] != PROMPT:
            if feed.owners != memory.owners:
                rows = [memory.owners.index(owner) if memory.owners else 0 for owner in feed.owners]
                memory.cache.reorder_cache(torch.tensor(rows, device=self.device))
            memory.owners = feed.owners
            ids = [[token] for token in feed.tokens]
        output = self._model(
            torch.tensor(ids, device=self.device), cache=memory.cache, use_cache=True, logits_to_keep=1
        )
        memory.cache = output.past_key_values
        logits: Tensor = output.logits[:, -1].float()
        return logits
