"""Saves time on a slow model by asking for brief replies, once full ones have shown that the model works."""

from collections import Counter
from dataclasses import dataclass

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.hardware import StressPolicy
from seatrial_common.contract.predict import PredictRequest
from seatrial_inference.predict import Exchange, SupportsPredict
from seatrial_stress_checker.probes import SEQUENTIAL, Probe, says_nothing

_BRIEF_TOKENS = 8
_FULL_REPLIES_FIRST = {False: 2, True: 1}
"""The number of meaningful full replies that must come first, on `/predict` (False) and the chat route (True)."""
_MARGIN = 1.5


def shortened(request: PredictRequest, params: GenerationParams) -> PredictRequest:
    """Return the request with its reply limited to a few tokens."""
    limit = GenerationParams(max_output_tokens=min(_BRIEF_TOKENS, params.max_output_tokens))
    return request.model_copy(update={"generation_params": limit})


class ReplyHistory:
    """Tracks the speed and the content of the replies so far, to decide when a brief one is enough."""

    def __init__(self, policy: StressPolicy, params: GenerationParams) -> None:
        self.params = params
        self.brief: list[Exchange] = []
        self._policy = policy
        self._meaningful: Counter[bool] = Counter()
        self._slowest = self._longest_possible = 0.0
        self._has_failed = False

    def record(self, request: PredictRequest, exchange: Exchange, is_alone: bool) -> None:
        """Record a reply. Only a full one that had the server to itself (`is_alone`) says how fast the model is."""
        self._has_failed |= exchange.response is None
        if exchange.response and is_alone:
            is_chat = request.prefer_chat_template
            self._meaningful[is_chat] += exchange.thought or not says_nothing(exchange.response.predictions[0])
            candidates = 1 if is_chat or not self.params.temperature else self.params.best_of
            share = exchange.response.usage.completion_tokens / (candidates * self.params.max_output_tokens)
            self._slowest = max(self._slowest, exchange.seconds)
            self._longest_possible = max(self._longest_possible, exchange.seconds / min(1, share or 1e-3))

    def allows_brief(self, probe: Probe, request: PredictRequest) -> bool:
        is_chat = request.prefer_chat_template
        is_slow = self._policy.brief_after is not None and self._slowest > self._policy.brief_after
        is_timed = probe.name == SEQUENTIAL and self._policy.latency_objective is not None
        is_known = self._meaningful[is_chat] >= _FULL_REPLIES_FIRST[is_chat] and not self._has_failed
        return is_slow and is_known and not is_timed and self.leaves_time(probe, 0)

    def leaves_time(self, probe: Probe, spent: float) -> bool:
        """Return whether the probe would meet its timeout even if every reply ran to its limit, with no batching."""
        return spent + _MARGIN * self._longest_possible * probe.concurrency <= probe.timeout


@dataclass(frozen=True)
class ShorteningClient:
    """Wraps a client to shorten requests where the history allows it. If one is too slow, it is resent in full."""

    client: SupportsPredict
    probe: Probe
    history: ReplyHistory

    async def predict(self, request: PredictRequest, timeout: float) -> Exchange:
        history = self.history
        if history.allows_brief(self.probe, request):
            exchange = await self.client.predict(shortened(request, history.params), timeout)
            history.record(request, exchange, is_alone=False)
            if exchange.problem or history.leaves_time(self.probe, exchange.seconds):
                history.brief.append(exchange)
                return exchange
        exchange = await self.client.predict(request, timeout)
        history.record(request, exchange, is_alone=self.probe.concurrency == 1)
        return exchange
