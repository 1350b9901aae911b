"""Asks a slow model for brief replies, once whole ones have shown all that a whole one could."""

from collections import Counter
from dataclasses import dataclass

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.hardware import StressPolicy
from seatrial_common.contract.predict import PredictRequest
from seatrial_inference.predict import Exchange, SupportsPredict
from seatrial_stress_checker.probes import IN_TURN, Probe, says_nothing

_BRIEF_TOKENS = 8
_WHOLE_FIRST = {False: 2, True: 1}
"""Whole replies that must have said something, on `/predict` and on the chat route."""
_MARGIN = 1.5


def briefly(request: PredictRequest, params: GenerationParams) -> PredictRequest:
    limit = GenerationParams(max_output_tokens=min(_BRIEF_TOKENS, params.max_output_tokens))
    return request.model_copy(update={"generation_params": limit})


class Pace:
    """What the whole replies so far have shown."""

    def __init__(self, policy: StressPolicy, params: GenerationParams) -> None:
        self.params = params
        self.brief: list[Exchange] = []
        self._policy = policy
        self._spoken: Counter[bool] = Counter()
        self._slowest = self._longest_possible = 0.0
        self._has_failed = False

    def note(self, request: PredictRequest, exchange: Exchange, is_alone: bool) -> None:
        self._has_failed |= exchange.response is None
        if exchange.response and is_alone:
            is_chat = request.prefer_chat_template
            self._spoken[is_chat] += exchange.thought or not says_nothing(exchange.response.predictions[0])
            candidates = 1 if is_chat or not self.params.temperature else self.params.best_of
            share = exchange.response.usage.completion_tokens / (candidates * self.params.max_output_tokens)
            self._slowest = max(self._slowest, exchange.seconds)
            self._longest_possible = max(self._longest_possible, exchange.seconds / min(1, share or 1e-3))

    def allows_brief(self, probe: Probe, request: PredictRequest) -> bool:
        is_chat = request.prefer_chat_template
        is_slow = self._policy.brief_after is not None and self._slowest > self._policy.brief_after
        is_timed = probe.name == IN_TURN and self._policy.latency_objective is not None
        is_known = self._spoken[is_chat] >= _WHOLE_FIRST[is_chat] and not self._has_failed
        return is_slow and is_known and not is_timed and self.leaves_time(probe, 0)

    def leaves_time(self, probe: Probe, spent: float) -> bool:
        """Even if every reply ran to its limit, and none could be batched with another."""
        return spent + _MARGIN * self._longest_possible * probe.concurrency <= probe.timeout


@dataclass(frozen=True)
class Sparing:
    client: SupportsPredict
    probe: Probe
    pace: Pace

    async def predict(self, request: PredictRequest, timeout: float) -> Exchange:
        pace = self.pace
        if pace.allows_brief(self.probe, request):
            exchange = await self.client.predict(briefly(request, pace.params), timeout)
            pace.note(request, exchange, is_alone=False)
            if exchange.problem or pace.leaves_time(self.probe, exchange.seconds):
                pace.brief.append(exchange)
                return exchange
        exchange = await self.client.predict(request, timeout)
        pace.note(request, exchange, is_alone=self.probe.concurrency == 1)
        return exchange
