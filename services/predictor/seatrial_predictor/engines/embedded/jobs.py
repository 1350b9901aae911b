"""The requests in the embedded engine: the tokens that each feeds into a step, and what it does with the logits."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from seatrial_predictor.engines.embedded.model import PROMPT, Feed
from seatrial_predictor.engines.embedded.sampling import Sampler, scores
from seatrial_predictor.engines.port import GenerationRequest, OnToken, Scored

_PREFILL_CHUNK = 256
"""The most tokens of a prompt that one step reads, so that replies under way are not held up for long."""

Drawn = list[tuple[int, int, Scored]]


class Job(ABC):
    """A request's progress through the engine."""

    scoring = False

    def __init__(self, request: GenerationRequest) -> None:
        self.request = request
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.state: Any = None
        self.position = 0
        self.granted_bytes = 0
        """The bytes of key and value cache that the engine has granted to this job."""
        self.live: dict[int, int] = {}
        """The last token of each candidate that goes on."""

    @property
    def is_prefilling(self) -> bool:
        return self.position < len(self.request.prompt)

    @property
    def generated(self) -> int:
        return max(0, self.position - len(self.request.prompt))

    def feed(self) -> Feed[Any]:
        """Return the job's input to the next step, and move its position past that input."""
        position = self.position
        if not self.is_prefilling:
            self.position += 1
            return Feed(self.state, list(self.live.values()), list(self.live), position, len(self.live))
        tokens = self.request.prompt[position : position + _PREFILL_CHUNK]
        self.position += len(tokens)
        wanted = len(tokens) if self.scoring else int(not self.is_prefilling)
        return Feed(self.state, tokens, [PROMPT] * len(tokens), position, wanted)

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)

    @abstractmethod
    def draw(self, logits: Tensor) -> Drawn:
        """Sample or score tokens from a step's logits. This runs on the compute thread."""

    @abstractmethod
    def take(self, drawn: Drawn) -> None:
        """Deliver a step's tokens, and finish the job if it is complete. This runs on the event loop."""


class Generation(Job):
    """A job that samples replies."""

    def __init__(self, request: GenerationRequest, on_token: OnToken, sampler: Sampler) -> None:
        super().__init__(request)
        self._on_token = on_token
        self._sampler = sampler

    def draw(self, logits: Tensor) -> Drawn:
        return self._sampler.draw(logits, list(self.live or range(self.request.candidates))) if len(logits) else []

    def take(self, drawn: Drawn) -> None:
        if drawn:
            self.live = {
                candidate_id: token
                for candidate_id, token, scored in drawn
                if self._on_token(candidate_id, token, *scored)
            }
            if not self.live or self.generated + 1 >= self.request.params.max_output_tokens:
                self.done.set_result(None)


class Scoring(Job):
    """A job that computes the log-probabilities of its prompt's tokens."""

    scoring = True

    def __init__(self, request: GenerationRequest) -> None:
        super().__init__(request)
        self.scores: list[Scored] = []

    def draw(self, logits: Tensor) -> Drawn:
        following = self.request.prompt[self.position - len(logits) + 1 : self.position + 1]
        tokens = torch.tensor(following, dtype=torch.long, device=logits.device)[:, None]
        self.scores += scores(logits[: len(following)], tokens, self.request.alternatives)
        return []

    def take(self, drawn: Drawn) -> None:
        if not self.is_prefilling:
            self.done.set_result(None)
