"""The interface between the embedded engine's scheduler and a model's forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor

from seatrial_predictor.engines.port import GenerationRequest, Tenant

State = TypeVar("State")
PROMPT = -1
"""The candidate id of the prompt's tokens, which all candidates share."""
_FIRST_RESERVE = 256


def reserved(request: GenerationRequest, generated: int) -> int:
    """Return how many tokens to reserve for each candidate. It grows by doubling, since most replies end early."""
    return min(request.params.max_output_tokens, max(_FIRST_RESERVE, 1 << generated.bit_length()))


@dataclass(frozen=True)
class Feed(Generic[State]):
    """One request's input to a step: a chunk of its prompt, or the last token of each unfinished candidate."""

    state: State
    tokens: list[int]
    candidate_ids: list[int]
    position: int
    """The position of the first token in its sequence."""
    wanted: int
    """The number of tokens, counted from the end, whose logits are needed."""
    best: int | None = None
    """If only so many of each row's highest logits must be exact, their number. The others may be estimates."""


class Model(Protocol[State]):
    """A forward pass over a batch of requests, each of which has a `State` that holds its keys and values."""

    device: torch.device
    token_bytes: int
    """The size of one token's keys and values."""

    def bytes_for(self, request: GenerationRequest, generated: int) -> int:
        """Return the most bytes of keys and values that a request needs while each candidate has that many tokens."""

    def admit(self, tenant: Tenant) -> object:
        """Load a tenant's adapter, or raise if it does not fit the model."""

    def release(self, tenant: Tenant) -> None:
        """Free everything that is kept for a tenant."""

    def open(self, request: GenerationRequest, scoring: bool = False) -> tuple[State, int]:
        """Create a request's state, and return it with the number of prompt tokens to skip, which is 0 for scoring."""

    def step(self, feeds: Sequence[Feed[State]]) -> Sequence[Tensor]:
        """Run one forward pass, and return the logits that each feed needs."""
