"""Samples the next token from a model's logits."""

from collections.abc import Sequence

import torch
from torch import Tensor

from seatrial_common.contract.generation import GenerationParams
from seatrial_predictor.engines.embedded.grammar import Grammar
from seatrial_predictor.engines.port import GREEDY_BELOW, GenerationRequest, Scored

_MANY_TOKENS = 1024


def distribution(
    logits: Tensor, counts: Tensor | None, params: GenerationParams, prompt: Sequence[int] = ()
) -> tuple[Tensor, Tensor]:
    """Return each row's eligible tokens and their weights.

    The order is vLLM's: the repetition penalty, the other two penalties, temperature, min_p, top_k, top_p.
    """
    if counts is not None and (penalty := params.repetition_penalty) != 1:
        seen = counts > 0
        seen[:, list(prompt)] = True
        logits = torch.where(seen, torch.where(logits > 0, logits / penalty, logits * penalty), logits)
    if counts is not None:
        logits = logits - params.frequency_penalty * counts - params.presence_penalty * (counts > 0)
    greedy = params.temperature < GREEDY_BELOW
    tokens = torch.arange(logits.shape[1], device=logits.device).expand_as(logits)
    if is_sorted := greedy or params.top_k < logits.shape[1]:
        logits, tokens = logits.topk(1 if greedy else params.top_k)
    weights = (logits if greedy else logits / params.temperature).softmax(-1)
    weights = weights * (weights >= params.min_p * weights.amax(-1, keepdim=True))
    weights = weights / weights.sum(-1, keepdim=True)
    if not is_sorted:  # Sorting a whole vocabulary would take as long as a small model's step.
        if params.top_p == 1:
            return tokens, weights
        # All tokens that are less likely than this add up to less than what top_p leaves out.
        weights, tokens = weights.topk(int((weights >= (1 - params.top_p) / weights.shape[1]).sum(-1).max()))
    beyond = weights.cumsum(-1) - weights >= params.top_p
    beyond[:, 0] = False
    return tokens, weights.masked_fill(beyond, 0)


class Sampler:
    """Samples one request's tokens. It has its own generator, so a seed gives the same draws in any batch."""

    def __init__(self, request: GenerationRequest, device: torch.device, grammar: Grammar | None = None) -> None:
        self._request = request
        self._grammar = grammar
        self._generator = torch.Generator(device)
        self._generator.manual_seed(self._generator.seed() if request.seed is None else request.seed)
        self._counts: Tensor | None = None
        params = request.params
        self._eligible = 1 if params.temperature < GREEDY_BELOW else params.top_k
        self._penalizes = params.frequency_penalty or params.presence_penalty or params.repetition_penalty != 1
        reorders = self._penalizes or grammar or request.logit_bias
        # With a seed, candidates must rank the same each time, so their log-probabilities may not be estimates.
        is_exact = request.exact_logprobs or request.alternatives or request.seed is not None
        self.best = None if reorders or is_exact else self._eligible
        """How many of a row's highest logits decide its draw, or None if any logit may matter."""

    def is_slow(self, width: int) -> bool:
        """Return whether a row may take milliseconds, as it does under a grammar or with many eligible tokens."""
        return self._grammar is not None or min(self._eligible, width) > _MANY_TOKENS

    def draw(self, logits: Tensor, candidate_ids: list[int]) -> list[tuple[int, int, Scored]]:
        """Return each candidate's id, next token and scores. A single row of logits stands for all candidates."""
        params = self._request.params
        if self._counts is None and self._penalizes:
            self._counts = logits.new_zeros(self._request.candidates, logits.shape[1])
        logits = logits.expand(len(candidate_ids), -1)
        counts = None if self._counts is None else self._counts[candidate_ids]
        eligible, weights = distribution(self._constrained(logits, candidate_ids), counts, params, self._request.prompt)
        tokens = eligible.gather(1, torch.multinomial(weights, 1, generator=self._generator))
        if self._counts is not None:
            self._counts[candidate_ids, tokens[:, 0]] += 1
        drawn = list(
            zip(candidate_ids, tokens[:, 0].tolist(), scores(logits, tokens, self._request.alternatives), strict=True)
        )
        for candidate_id, token, _ in drawn:
            if self._grammar:
                self._grammar.advance(candidate_id, token)
        return drawn

    def _constrained(self, logits: Tensor, candidate_ids: list[int]) -> Tensor:
        """Apply the logit bias and the grammar's mask."""
        if bias := self._request.logit_bias:
            logits = logits.clone()
            logits[:, list(bias)] += logits.new_tensor(list(bias.values()))
        if self._grammar:
            logits = logits.where(self._grammar.allowed(candidate_ids, logits.shape[1]).to(logits.device), -torch.inf)
        return logits


def scores(logits: Tensor, tokens: Tensor, alternatives: int) -> list[Scored]:
    """Return the log-probability of each row's token, with the likeliest alternatives."""
    logprobs = logits.log_softmax(-1)
    chosen = logprobs.gather(1, tokens)[:, 0].tolist()
    if not alternatives:
        return [(logprob, ()) for logprob in chosen]
    values, likeliest = (each.tolist() for each in logprobs.topk(min(alternatives, logprobs.shape[1])))
    return [(logprob, list(zip(*top, strict=True))) for logprob, *top in zip(chosen, likeliest, values, strict=True)]
