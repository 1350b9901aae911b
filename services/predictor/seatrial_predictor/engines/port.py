"""What an engine does for the front."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from seatrial_common.contract.generation import GenerationParams

GREEDY_BELOW = 1e-5

Alternatives = Sequence[tuple[int, float]]
"""The likeliest tokens at one place, best first, with their log-probabilities."""
Scored = tuple[float, Alternatives]

OnToken = Callable[[int, int, float, Alternatives], bool]
"""Takes a candidate's index, next token, log-probability and alternatives, and returns whether the candidate goes on.

Log-probabilities are the model's own, whatever the sampling. Alternatives are empty unless they were requested.
"""


@dataclass(frozen=True)
class Tenant:
    """One of the runs that share an engine. They share no cached prompt, and take turns."""

    name: str = ""
    adapter: Path | None = None
    """A folder in peft's format, whose scale is 1."""


NOBODY = Tenant()


@dataclass(frozen=True)
class GenerationRequest:
    prompt: list[int]
    params: GenerationParams
    seed: int | None = None
    end_tokens: frozenset[int] = frozenset()
    """An engine may end a candidate at these and at the stopping words. With none, it may not end one early at all."""
    no_cache: bool = False
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    alternatives: int = 0
    schema: dict[str, Any] | None = None
    """A JSON Schema that each candidate must follow."""
    tenant: Tenant = NOBODY

    @property
    def candidates(self) -> int:
        """Greedy ones would all be the same."""
        return 1 if self.params.temperature < GREEDY_BELOW else self.params.best_of


class Engine(Protocol):
    context: int
    """The most tokens that a prompt and one reply may have together."""
    worked_at: float
    """When it last ended a step or gave a token, on the monotonic clock."""

    def room(self, prompt_tokens: int, candidates: int) -> int:
        """The most tokens that each candidate may have."""

    async def admit(self, tenant: Tenant) -> None:
        """Before its first request. An adapter that cannot be served is refused."""

    async def release(self, tenant: Tenant) -> None:
        """After its last."""

    async def score(self, prompt: list[int], alternatives: int, tenant: Tenant) -> list[Scored]:
        """Each of the prompt's tokens but the first."""

    async def generate(self, order: GenerationRequest, on_token: OnToken) -> None:
        """Returns when every candidate has ended or has `max_output_tokens`. Cancelling it ends the work."""

    async def is_healthy(self) -> bool: ...

    async def metrics(self) -> bytes:
        """Any of its own, in Prometheus's text format."""
