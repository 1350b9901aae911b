"""Chooses the next token."""

from collections.abc import Sequence

import torch
from torch import Tensor

from seatrial_common.contract.generation import GenerationParams
from seatrial_predictor.engines.port import GREEDY_BELOW, GenerationRequest


def distribution(
    logits: Tensor, counts: Tensor | None, params: GenerationParams, prompt: Sequence[int] = ()
) -> tuple[Tensor, Tensor]:
    """Each row's eligible tokens and their weights, likeliest first.

    The order is vLLM's: the repetition penalty, the other two, temperature, min_p, top_k, top_p.
    """
    if counts is not None and (penalty := params.repetition_penalty) != 1:
        seen = counts > 0
        seen[:, list(prompt)] = True
        logits = torch.where(seen, torch.where(logits > 0, logits / penalty, logits * penalty), logits)
    if counts is not None:
        logits = logits - params.frequency_penalty * counts - params.presence_penalty * (counts > 0)
    greedy = params.temperature < GREEDY_BELOW
    top, tokens = logits.topk(1 if greedy else min(params.top_k, logits.shape[-1]))
    weights = (top if greedy else top / params.temperature).softmax(-1)
    weights = weights * (weights >= params.min_p * weights[:, :1])
    weights = weights / weights.sum(-1, keepdim=True)
    beyond = weights.cumsum(-1) - weights >= params.top_p
    beyond[:, 0] = False
    return tokens, weights.masked_fill(beyond, 0)


class Sampler:
    """One request's, so that its seed gives the same draws whatever else is in the batch."""

    def __init__(self, order: GenerationRequest, device: torch.device) -> None:
        self._order = order
        self._generator = torch.Generator(device)
        self._generator.manual_seed(self._generator.seed() if order.seed is None else order.seed)
        self._counts: Tensor | None = None

    def draw(self, logits: Tensor, owners: list[int]) -> list[tuple[int, int, float]]:
        """Each owner with its token and that token's log-probability. One row of logits may stand for all."""
        params = self._order.params
        if self._counts is None and (
            params.frequency_penalty or params.presence_penalty or params.repetition_penalty != 1
        ):
            self._counts = logits.new_zeros(self._order.candidates, logits.shape[1])
        logits = logits.expand(len(owners), -1)
        counts = None if self._counts is None else self._counts[owners]
        eligible, weights = distribution(logits, counts, params, self._order.prompt)
        tokens = eligible.gather(1, torch.multinomial(weights, 1, generator=self._generator))
        if self._counts is not None:
            self._counts[owners, tokens[:, 0]] += 1
        chances = logits.log_softmax(-1).gather(1, tokens)
        return list(zip(owners, tokens[:, 0].tolist(), chances[:, 0].tolist(), strict=True))
