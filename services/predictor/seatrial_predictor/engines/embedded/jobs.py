"""One request in the engine: what it feeds into each step, and what it makes of the logits."""

import asyncio
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from seatrial_predictor.engines.embedded.model import PROMPT, Feed
from seatrial_predictor.engines.embedded.sampling import Sampler, scores
from seatrial_predictor.engines.port import GenerationRequest, OnToken, Scored

_PROMPT_STRETCH = 256
"""Tokens of a prompt in one step, so that replies under way are not held up for long."""

Drawn = list[tuple[int, int, Scored]]


class Job(ABC):
    scoring = False

    def __init__(self, order: GenerationRequest) -> None:
        self.order = order
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.state: Any = None
        self.position = 0
        self.held = 0
        """The bytes that the engine has granted it."""
        self.live: dict[int, int] = {}
        """The last token of each candidate that goes on."""

    @property
    def reading(self) -> bool:
        return self.position < len(self.order.prompt)

    @property
    def generated(self) -> int:
        return max(0, self.position - len(self.order.prompt))

    def feed(self) -> Feed[Any]:
        position = self.position
        if not self.reading:
            self.position += 1
            return Feed(self.state, list(self.live.values()), list(self.live), position, len(self.live))
        tokens = self.order.prompt[position : position + _PROMPT_STRETCH]
        self.position += len(tokens)
        wanted = len(tokens) if self.scoring else int(not self.reading)
        return Feed(self.state, tokens, [PROMPT] * len(tokens), position, wanted)

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)

    @abstractmethod
    def draw(self, logits: Tensor) -> Drawn:
        """On torch's thread."""

    @abstractmethod
    def take(self, drawn: Drawn) -> None:
        """On the event loop."""


class Generation(Job):
    def __init__(self, order: GenerationRequest, on_token: OnToken, sampler: Sampler) -> None:
        super().__init__(order)
        self._on_token = on_token
        self._sampler = sampler

    def draw(self, logits: Tensor) -> Drawn:
        return self._sampler.draw(logits, list(self.live or range(self.order.candidates))) if len(logits) else []

    def take(self, drawn: Drawn) -> None:
        if drawn:
            self.live = {owner: token for owner, token, scored in drawn if self._on_token(owner, token, *scored)}
            if not self.live or self.generated + 1 >= self.order.params.max_output_tokens:
                self.done.set_result(None)


class Scoring(Job):
    scoring = True

    def __init__(self, order: GenerationRequest) -> None:
        super().__init__(order)
        self.scores: list[Scored] = []

    def draw(self, logits: Tensor) -> Drawn:
        following = self.order.prompt[self.position - len(logits) + 1 : self.position + 1]
        tokens = torch.tensor(following, dtype=torch.long, device=logits.device)[:, None]
        self.scores += scores(logits[: len(following)], tokens, self.order.alternatives)
        return []

    def take(self, drawn: Drawn) -> None:
        if not self.reading:
            self.done.set_result(None)
