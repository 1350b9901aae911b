"""Generates candidates with transformers. The prompt is computed once, and a finished candidate leaves the batch."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

import torch

from seatrial_common.contract.generation import GenerationParams
from seatrial_models.causal import load_causal_lm
from seatrial_models.loading import choose_device
from seatrial_predictor.sampling import GREEDY_BELOW, find_stop, sample
from seatrial_predictor.vocabulary import Vocabulary


@dataclass
class Candidate:
    tokens: list[int] = field(default_factory=list)
    log_probability: float = 0.0
    """Under the model itself, whatever the sampling parameters."""
    text: str = ""

    @property
    def mean_log_probability(self) -> float:
        return self.log_probability / max(1, len(self.tokens))


class Engine:
    def __init__(self, folder: Path, vocabulary: Vocabulary) -> None:
        self._device = choose_device()
        self._model = load_causal_lm(folder, self._device)
        self._vocabulary = vocabulary
        self.context: int = getattr(self._model.config, "max_position_embeddings", None) or 2**20

    @torch.inference_mode()
    def generate(
        self,
        prompt: list[int],
        params: GenerationParams,
        seed: int | None = None,
        ignore_eos: bool = False,
        abandoned: threading.Event | None = None,
    ) -> list[Candidate]:
        generator = torch.Generator(self._device)
        generator.manual_seed(generator.seed() if seed is None else seed)
        candidates = [Candidate() for _ in range(1 if params.temperature < GREEDY_BELOW else params.best_of)]

        output = self._model(torch.tensor([prompt], device=self._device), use_cache=True, logits_to_keep=1)
        cache, live = output.past_key_values, candidates
        cache.reorder_cache(torch.zeros(len(live), dtype=torch.long, device=self._device))
        logits = output.logits[:, -1].float().expand(len(live), -1)
        counts = torch.zeros(logits.shape, device=self._device)
        while not (abandoned and abandoned.is_set()):
            tokens = sample(logits, counts, params, generator)
            counts.scatter_add_(1, tokens, torch.ones_like(tokens, dtype=counts.dtype))
            scores = logits.log_softmax(-1).gather(1, tokens)
            going = [
                row
                for row, candidate in enumerate(live)
                if self._extend(candidate, int(tokens[row]), float(scores[row]), prompt, params, ignore_eos)
            ]
            if not going:
                break
            if len(going) < len(live):
                cache.reorder_cache(torch.tensor(going, device=self._device))
                live, tokens, counts = [live[row] for row in going], tokens[going], counts[going]
            logits = self._model(tokens, cache=cache, use_cache=True).logits[:, -1].float()
        for candidate in candidates:
            candidate.text = self._vocabulary.presentable(candidate.text)
        return candidates

    def _extend(
        self, candidate: Candidate, token: int, score: float, prompt: list[int], params: GenerationParams, endless: bool
    ) -> bool:
        """Adds a token, and says whether the candidate goes on."""
        candidate.tokens.append(token)
        candidate.log_probability += score
        if token in self._vocabulary.end_tokens and not endless:
            return False
        text = self._vocabulary.continuation(prompt, candidate.tokens)
        stop = None if endless else find_stop(text, params.stopping_words)
        candidate.text = text[:stop]
        return stop is None and len(candidate.tokens) < params.max_output_tokens
