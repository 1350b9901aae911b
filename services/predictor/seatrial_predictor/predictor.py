"""From a conversation to its best reply."""

import threading
from pathlib import Path

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.predict import PredictorConfig, PredictRequest, PredictResponse, Usage
from seatrial_models.classifier import Classifier
from seatrial_predictor.engine import Candidate, Engine
from seatrial_predictor.prompts import build_prompt
from seatrial_predictor.vocabulary import Vocabulary


class Predictor:
    def __init__(self, folder: Path, config: PredictorConfig) -> None:
        self._config = config
        self._vocabulary = Vocabulary(folder)
        self._engine = Engine(folder, self._vocabulary)
        self._reward = Classifier(config.reward_repo, config.reward_commit) if config.reward_repo else None

    def predict(self, request: PredictRequest, abandoned: threading.Event | None = None) -> PredictResponse:
        params = self._config.generation_params.overridden_by(request.generation_params)
        budget = min(params.max_input_tokens, self._engine.context - params.max_output_tokens)
        if budget < 1:
            raise InvalidInputError(f"max_output_tokens: the model's whole context is {self._engine.context} tokens")
        text = build_prompt(request, self._config.formatter, self._vocabulary.count, budget)
        prompt = self._vocabulary.encode(text)
        candidates = self._engine.generate(prompt, params, request.seed, request.ignore_eos, abandoned)
        generated = sum(len(candidate.tokens) for candidate in candidates)
        return PredictResponse(
            predictions=[self._best(candidates, request, text, budget).text.strip()],
            model_input=text,
            usage=Usage(prompt_tokens=len(prompt), completion_tokens=generated, total_tokens=len(prompt) + generated),
        )

    def _best(self, candidates: list[Candidate], request: PredictRequest, text: str, budget: int) -> Candidate:
        """An empty reply never beats one that says something."""
        candidates = [candidate for candidate in candidates if candidate.text.strip()] or candidates[:1]
        if self._reward is None or len(candidates) == 1:
            return max(candidates, key=lambda candidate: candidate.mean_log_probability)
        if formatter := self._config.reward_formatter:
            text = build_prompt(request, formatter, self._vocabulary.count, budget)
        rewards = self._reward.rewards([text + candidate.text for candidate in candidates])
        return candidates[rewards.index(max(rewards))]
