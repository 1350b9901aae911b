"""The requests in the embedded engine: the tokens that each feeds into a step, and what it does with the logits."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seatrial_predictor.engines.embedded.model import PROMPT, Feed
from seatrial_predictor.engines.embedded.sampling import Sampler, scores
from seatrial_predictor.engines.port import GenerationRequest, OnToken, Scored

_PREFILL_CHUNK = 256
"""The most tokens of a prompt that one step reads, so that replies under way are not held up for long."""
_SHARED_PREFILL_CHUNK = 32
"""The same on a shared engine, where another tenant's new request waits for the step that is under way."""
_LEAST_PREFILL_CHUNK = 8
_DOUBLING_POSITION = 2048
"""Roughly the position at which attention makes a token cost twice as much as the first."""


class Job(ABC):
    """A request's progress through the engine."""

    scoring = False
    best: int | None = None
    """How many of each row's highest logits must be exact, if not all."""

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
    def is_drawing(self) -> bool:
        """Whether the job has work to do before its next forward pass."""
        return False

    @property
    def candidates(self) -> int:
        return len(self.live) or self.request.candidates

    @property
    def token_cost(self) -> float:
        """The estimated cost of the job's next token, relative to that of a prompt's first."""
        return 1 + self.position / _DOUBLING_POSITION + self.scoring

    @property
    def generated(self) -> int:
        return max(0, self.position - len(self.request.prompt))

    def feed(self, shared: bool) -> Feed[Any]:
        """Return the job's input to the next step, and move its position past that input."""
        position = self.position
        if not self.is_prefilling:
            self.position += 1
            return Feed(self.state, list(self.live.values()), list(self.live), position, len(self.live), self.best)
        chunk = _PREFILL_CHUNK
        # How a prompt is split changes the last bits of its keys, so a seeded one is split alike under any load.
        if shared or self.request.seed is not None:
            chunk = max(_LEAST_PREFILL_CHUNK, _SHARED_PREFILL_CHUNK // int(self.token_cost))
        tokens = self.request.prompt[position : position + chunk]
        self.position += len(tokens)
        wanted = len(tokens) if self.scoring else int(not self.is_prefilling)
        return Feed(self.state, tokens, [PROMPT] * len(tokens), position, wanted, self.best)

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)

    def receive(self, logits: Tensor) -> None:  # noqa: B027
        """Take the logits of the job's feed. This runs on the compute thread."""

    def draw(self) -> None:  # noqa: B027
        """Do one short part of the work that `is_drawing` reports. This runs on the compute thread."""

    @abstractmethod
    def deliver(self) -> None:
        """Pass on what has been drawn, and finish the job if it is complete. This runs on the event loop."""


class Generation(Job):
    """A job that samples replies."""

    def __init__(self, request: GenerationRequest, on_token: OnToken, sampler: Sampler) -> None:
        super().__init__(request)
        self._on_token = on_token
        self._sampler = sampler
        self.best = sampler.best
        self._undrawn: list[tuple[Tensor, list[int]]] = []
        """Rows of logits that have not been sampled from yet, with their candidates."""
        self._drawn: list[tuple[int, int, Scored]] = []

    @property
    def is_drawing(self) -> bool:
        return bool(self._undrawn)

    def receive(self, logits: Tensor) -> None:
        """Keep the logits for `draw`. Slow rows are always drawn one by one, so that a seed's draws never vary."""
        if len(logits):
            ids = list(self.live or range(self.request.candidates))
            self._undrawn = [(logits, ids)]
            if self._sampler.is_slow(logits.shape[1]):
                rows = logits.expand(len(ids), -1).split(1)
                self._undrawn = [(row, [candidate_id]) for row, candidate_id in zip(rows, ids, strict=True)]

    def draw(self) -> None:
        self._drawn += self._sampler.draw(*self._undrawn.pop(0))

    def deliver(self) -> None:
        if self._drawn and not self._undrawn:
            drawn, self._drawn = self._drawn, []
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

    def receive(self, logits: Tensor) -> None:
        following = self.request.prompt[self.position - len(logits) + 1 : self.position + 1]
        tokens = torch.tensor(following, dtype=torch.long, device=logits.device)[:, None]
        self.scores += scores(logits[: len(following)], tokens, self.request.alternatives)

    def deliver(self) -> None:
        if not self.is_prefilling:
            self.done.set_result(None)


class Call(Job):
    """A job that runs other work on the compute thread, such as the reward model, in its tenant's time."""

    def __init__(self, request: GenerationRequest, work: Callable[[], Any]) -> None:
        super().__init__(request)
        self._work: Callable[[], Any] | None = work
        self.result: Any = None

    @property
    def is_drawing(self) -> bool:
        return self._work is not None

    def draw(self) -> None:
        assert self._work is not None
        self.result, self._work = self._work(), None

    def deliver(self) -> None:
        if not self.is_drawing:
            self.done.set_result(None)
