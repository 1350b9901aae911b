"""The interface that every inference engine implements. Engines deal in token ids, and never in text."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from seatrial_common.contract.generation import GenerationParams

T = TypeVar("T")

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
    """One of the runs that share an engine. Tenants are scheduled fairly, and share no cached prompt."""

    name: str = ""
    adapter: Path | None = None
    """The folder of the run's LoRA adapter, in peft's format and with a scale of 1."""


NO_TENANT = Tenant()


@dataclass(frozen=True)
class GenerationRequest:
    """A tokenized prompt, with everything that an engine needs to sample its candidates."""

    prompt: list[int]
    params: GenerationParams
    seed: int | None = None
    end_tokens: frozenset[int] = frozenset()
    """An engine may end a candidate at these tokens and at stopping words. With none, it never ends one early.
    """
    no_cache: bool = False
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    alternatives: int = 0
    exact_logprobs: bool = False
    """Whether the caller sees the log-probabilities. Those that only rank candidates may be off by a little."""
    schema: dict[str, Any] | None = None
    """A JSON Schema that each candidate must follow."""
    tenant: Tenant = NO_TENANT
    grammar: Any = None
    """What `Engine.compile` made of the schema. Without it, the engine compiles the schema for this request alone."""

    @property
    def candidates(self) -> int:
        """The number of replies to sample. It is 1 for greedy decoding, where all would be the same."""
        return 1 if self.params.temperature < GREEDY_BELOW else self.params.best_of


class Engine(Protocol):
    """Generates and scores tokens with one loaded model."""

    context: int
    """The most tokens that a prompt and one reply may have together."""
    worked_at: float
    """When the engine last finished a step or produced a token, on the monotonic clock."""

    def room(self, prompt_tokens: int, candidates: int) -> int:
        """Return the most tokens that each candidate may have after a prompt of this length."""

    def compile(self, schema: dict[str, Any]) -> object:
        """Compile a schema for all of a request's prompts, if this process enforces it. This blocks."""

    async def run_in_turn(self, tenant: Tenant, compute: Executor, work: Callable[[], T]) -> T:
        """Run other work on the compute thread. If the engine runs there too, it counts as the tenant's time."""

    async def admit(self, tenant: Tenant) -> None:
        """Load a tenant's adapter before its first request, or raise if the adapter cannot be served."""

    async def release(self, tenant: Tenant) -> None:
        """Free what is kept for a tenant, after its last request."""

    async def score(self, prompt: list[int], alternatives: int, tenant: Tenant) -> list[Scored]:
        """Return the log-probability and alternatives of each of the prompt's tokens but the first."""

    async def generate(self, request: GenerationRequest, on_token: OnToken) -> None:
        """Pass each sampled token to `on_token` until every candidate has ended or has `max_output_tokens`.

        Cancelling the call ends the work.
        """

    async def is_healthy(self) -> bool: ...

    async def metrics(self) -> bytes:
        """Return the engine's metrics, if it has any, in Prometheus's text format."""
