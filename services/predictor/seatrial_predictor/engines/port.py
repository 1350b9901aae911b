"""What an engine does for the front."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from seatrial_common.contract.generation import GenerationParams

GREEDY_BELOW = 1e-5

OnToken = Callable[[int, int, float], bool]
"""Takes a candidate's index, its next token, and that token's log-probability under the model itself, whatever the
sampling parameters. Says whether the candidate goes on."""


@dataclass(frozen=True)
class GenerationRequest:
    prompt: list[int]
    params: GenerationParams
    seed: int | None = None
    end_tokens: frozenset[int] = frozenset()
    """An engine may end a candidate at these and at the stopping words. With none, it may not end one early at all."""
    no_cache: bool = False

    @property
    def candidates(self) -> int:
        """Greedy ones would all be the same."""
        return 1 if self.params.temperature < GREEDY_BELOW else self.params.best_of


class Engine(Protocol):
    context: int
    """The most tokens that a prompt and one reply may have together."""
    worked_at: float = 0
    """When it last ended a step or gave a token, on the monotonic clock."""

    async def generate(self, order: GenerationRequest, on_token: OnToken) -> None:
        """Returns when every candidate has ended or has `max_output_tokens`. Cancelling it ends the work."""

    async def is_healthy(self) -> bool: ...

    async def metrics(self) -> bytes:
        """Any of its own, in Prometheus's text format."""
