"""Every other family: transformers' own model with the weights expanded, and a forward pass for each request."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seatrial_models.causal import load_causal_lm
from seatrial_predictor.engines.embedded.lora import Adapters, Factors, refuse_misfit
from seatrial_predictor.engines.embedded.model import PROMPT, Feed, reserved
from seatrial_predictor.engines.port import GenerationRequest, Tenant


@dataclass
class KVCache:
    prompt: list[int]
    """Empty if it is scored, and so read a stretch at a time."""
    cache: Any = None
    owners: list[int] = field(default_factory=list)
    """Of the cache's rows. Empty while its one row is the prompt."""
    factors: Factors = field(default_factory=dict)


class Dense:
    def __init__(self, folder: Path, device: torch.device, adapter_memory: int) -> None:
        self.device = device
        self._model = load_causal_lm(folder, device)
        config = self._model.config
        layers = config.per_layer_config if config.is_heterogeneous else [config] * config.num_hidden_layers
        self.token_bytes: int = sum(map(_cached_values, layers)) * self._model.dtype.itemsize
        self._adapters = Adapters(adapter_memory, self._prepared)

    def admit(self, tenant: Tenant) -> Factors:
        return self._adapters.get(tenant.adapter) if tenant.adapter else {}

    def release(self, tenant: Tenant) -> None:
        if tenant.adapter:
            self._adapters.drop(tenant.adapter)

    def _prepared(self, factors: Factors) -> Factors:
        layers = {name: it for name, it in self._model.named_modules() if isinstance(it, torch.nn.Linear)}
        refuse_misfit(factors, {name: (it.out_features, it.in_features) for name, it in layers.items()})
        return {name: (down.to(self.device), up.to(self.device)) for name, (down, up) in factors.items()}

    def bytes_for(self, order: GenerationRequest, generated: int) -> int:
        return self.token_bytes * order.candidates * (len(order.prompt) + reserved(order, generated))

    def open(self, order: GenerationRequest, scoring: bool = False) -> tuple[KVCache, int]:
        """The prompt is read in one go with its last token, since some rotations depend on its whole length."""
        factors = self.admit(order.tenant)
        if scoring:
            return KVCache([], factors=factors), 0
        return KVCache(order.prompt, factors=factors), len(order.prompt) - 1

    def step(self, feeds: Sequence[Feed[KVCache]]) -> Sequence[Tensor]:
        return [self._forward(feed) for feed in feeds]

    def _forward(self, feed: Feed[KVCache]) -> Tensor:
        memory = feed.state
        ids = [memory.prompt or feed.tokens]
        if feed.owners[0] != PROMPT:
            if feed.owners != memory.owners:
                rows = [memory.owners.index(owner) if memory.owners else 0 for owner in feed.owners]
                memory.cache.reorder_cache(torch.tensor(rows, device=self.device))
            memory.owners = feed.owners
            ids = [[token] for token in feed.tokens]
        kept = feed.wanted // len(ids)
        with ExitStack() as hooks:
            for name, pair in memory.factors.items():
                hooks.enter_context(self._model.get_submodule(name).register_forward_hook(partial(_adapted, *pair)))
            given = torch.tensor(ids, device=self.device)
            output = self._model(given, cache=memory.cache, use_cache=True, logits_to_keep=kept)
        memory.cache = output.past_key_values
        logits: Tensor = output.logits[:, -kept:].flatten(0, 1).float()
        return logits


def _adapted(down: Tensor, up: Tensor, _layer: object, inputs: tuple[Tensor], outputs: Tensor) -> Tensor:
    return outputs + (inputs[0].float() @ down.T @ up).to(outputs.dtype)


def _cached_values(layer: Any) -> int:
    """Of one token's keys and values. A model whose layers differ, as Gemma 4's do, has a config for each."""
    heads = getattr(layer, "num_attention_heads", 1)
    width = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return int(2 * (getattr(layer, "num_key_value_heads", None) or heads) * width)
