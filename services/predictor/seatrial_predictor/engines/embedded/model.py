"""What the engine asks of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import torch
from torch import Tensor

from seatrial_predictor.engines.port import GenerationRequest, Tenant

State = TypeVar("State")
PROMPT = -1
"""The owner of the tokens that all candidates share."""
_FIRST_RESERVE = 256


def reserved(order: GenerationRequest, generated: int) -> int:
    """The tokens to have room for in each candidate. It doubles, since most replies end long before their limit."""
    return min(order.params.max_output_tokens, max(_FIRST_RESERVE, 1 << generated.bit_length()))


@dataclass(frozen=True)
class Feed(Generic[State]):
    """One request's share of a step: a stretch of its prompt, or the last token of each candidate that goes on."""

    state: State
    tokens: list[int]
    owners: list[int]
    position: int
    """Of the first token."""
    wanted: int
    """For how many of the last tokens the logits are needed."""


class Model(Protocol[State]):
    device: torch.device
    token_bytes: int
    """Of one token's keys and values."""

    def bytes_for(self, order: GenerationRequest, generated: int) -> int:
        """Of keys and values, at most, while each candidate has that many tokens."""

    def admit(self, tenant: Tenant) -> object:
        """Reads its adapter, and refuses one that does not fit."""

    def release(self, tenant: Tenant) -> None:
        """Frees all that is kept for it."""

    def open(self, order: GenerationRequest, scoring: bool = False) -> tuple[State, int]:
        """A request's state, and how many tokens of its prompt are in it already. For scoring, none is."""

    def step(self, feeds: Sequence[Feed[State]]) -> Sequence[Tensor]:
        """The wanted logits of each feed."""
