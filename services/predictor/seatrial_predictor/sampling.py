"""Chooses the next token, and finds where a reply ends."""

from collections.abc import Iterable

import torch
from torch import Tensor

from seatrial_common.contract.generation import GenerationParams

GREEDY_BELOW = 1e-5


def distribution(logits: Tensor, counts: Tensor, params: GenerationParams) -> tuple[Tensor, Tensor]:
    """Each row's eligible tokens and their weights, likeliest first.

    The order is vLLM's: penalties on the generated tokens, temperature, min_p, top_k, top_p.
    """
    logits = logits - params.frequency_penalty * counts - params.presence_penalty * (counts > 0)
    greedy = params.temperature < GREEDY_BELOW
    top, tokens = logits.topk(1 if greedy else min(params.top_k, logits.shape[-1]))
    weights = (top if greedy else top / params.temperature).softmax(-1)
    weights = weights * (weights >= params.min_p * weights[:, :1])
    weights = weights / weights.sum(-1, keepdim=True)
    beyond = weights.cumsum(-1) - weights >= params.top_p
    beyond[:, 0] = False
    return tokens, weights.masked_fill(beyond, 0)


def sample(logits: Tensor, counts: Tensor, params: GenerationParams, generator: torch.Generator) -> Tensor:
    tokens, weights = distribution(logits, counts, params)
    return tokens.gather(-1, torch.multinomial(weights, 1, generator=generator))


def find_stop(text: str, stopping_words: Iterable[str]) -> int | None:
    """Where the earliest stopping word begins."""
    return min((at for word in stopping_words if word and (at := text.find(word)) >= 0), default=None)
