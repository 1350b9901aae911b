"""From a conversation or a text to ranked replies."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seatrial_common.contract.generation import Formatter, GenerationParams
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.predict import Controls, PredictorConfig, PredictRequest, PredictResponse, Usage
from seatrial_common.errors import SubmissionError
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.inference import note
from seatrial_predictor.engines.port import Engine, GenerationRequest
from seatrial_predictor.front.candidates import Candidate
from seatrial_predictor.front.chat_template import ChatTemplate
from seatrial_predictor.front.prompts import Conversation, lay_out, shorten
from seatrial_predictor.front.runners_up import RunnerUpCache
from seatrial_predictor.front.vocabulary import Vocabulary, plain

if TYPE_CHECKING:
    from seatrial_predictor.front.reward import Reward


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]
    conversation: Conversation | None = None


class Formats:
    """How a submission's conversations become prompts."""

    def __init__(self, config: PredictorConfig, vocabulary: Vocabulary) -> None:
        formatter = config.formatter
        self.own = formatter if isinstance(formatter, Formatter) else ChatTemplate(vocabulary.tokenizer)
        self._chat = None if formatter == Formatter() else self.own
        self._tokenizer = vocabulary.tokenizer
        self._turn = threading.Lock()

    def for_chat(self) -> Formatter | ChatTemplate:
        """OpenAI's clients expect the repo's template, unless the submission chose others. The first call blocks."""
        with self._turn:
            try:
                self._chat = self._chat or ChatTemplate(self._tokenizer)
            except SubmissionError:
                self._chat = self.own
            return self._chat


class Predictor:
    def __init__(
        self,
        config: PredictorConfig,
        vocabulary: Vocabulary,
        formats: Formats,
        engine: Engine,
        reward: "Reward | None",
        compute: Executor,
    ) -> None:
        self.params = config.generation_params
        self.formats = formats
        self.engine = engine
        self._vocabulary = vocabulary
        self._reward = reward
        self._compute = compute
        self._spares = RunnerUpCache(config.max_cached_responses)

    async def predict(self, request: PredictRequest) -> PredictResponse:
        if spare := self._spares.take(request):
            return spare
        params = self.params.overridden_by(request.generation_params)
        prompt = await self.prompt_for(Conversation.of(request), self.formats.own, params)
        candidates = await self.generate(prompt, params, request)
        ranked: dict[str, str | None] = {}
        for candidate, reward_input in await self.rank(prompt, candidates):
            ranked.setdefault(candidate.text.strip(), reward_input)
        unspent = usage_of(prompt, [])
        best, *others = (
            PredictResponse(predictions=[text], model_input=prompt.text, reward_input=reward_input, usage=unspent)
            for text, reward_input in ranked.items()
        )
        self._spares.keep(request, [other for other in others if other.predictions[0]])
        return best.model_copy(update={"usage": usage_of(prompt, candidates)})

    async def prompt_for(
        self, conversation: Conversation, formatter: Formatter | ChatTemplate, params: GenerationParams
    ) -> Prompt:
        budget = min(params.max_input_tokens, self._room(params))

        def build() -> Prompt:
            typed = conversation.mapped(self._vocabulary.as_text)
            layout = lay_out(typed, formatter) if isinstance(formatter, Formatter) else formatter.lay_out(typed)
            text = shorten(layout, self._vocabulary.count, budget)
            return Prompt(plain(text), self._known(self._vocabulary.encode(text)), conversation)

        with tracing.child("format"):
            return await asyncio.to_thread(build)

    async def raw_prompt(self, given: str | list[int], params: GenerationParams) -> Prompt:
        """Nothing says which part of it may go, so one that is too long is refused."""
        with tracing.child("format"):
            ids = given if isinstance(given, list) else await asyncio.to_thread(self._vocabulary.encode, given)
        if len(ids) > (room := self._room(params)):
            raise InvalidInputError(f"prompt: it has {len(ids)} tokens, and the reply leaves room for {room}")
        return Prompt(given if isinstance(given, str) else self._vocabulary.decode(self._known(ids)), self._known(ids))

    async def generate(
        self,
        prompt: Prompt,
        params: GenerationParams,
        controls: Controls,
        on_growth: Callable[[int, Candidate], None] | None = None,
    ) -> list[Candidate]:
        """`best_of` of them, or one if they would all be the same."""
        if controls.ignore_eos:
            params = params.model_copy(update={"stopping_words": []})
        ends = frozenset() if controls.ignore_eos else self._vocabulary.end_tokens
        order = GenerationRequest(prompt.ids, params, controls.seed, ends, controls.no_cache)
        candidates = [Candidate(order, self._vocabulary) for _ in range(order.candidates)]

        def on_token(index: int, token: int, log_probability: float) -> bool:
            goes_on = candidates[index].add(token, log_probability)
            if on_growth:
                on_growth(index, candidates[index])
            return goes_on

        with tracing.child("generate"):
            await self.engine.generate(order, on_token)
        for candidate in candidates:
            candidate.finish()
        note(
            {
                "request.max_tokens": params.max_output_tokens,
                "request.temperature": params.temperature,
                "request.top_p": params.top_p,
                "request.choice.count": len(candidates),
                "usage.input_tokens": len(prompt.ids),
                "usage.output_tokens": sum(candidate.tokens for candidate in candidates),
                "response.finish_reasons": ["stop" if candidate.stopped else "length" for candidate in candidates],
            }
        )
        return candidates

    async def rank(self, prompt: Prompt, candidates: list[Candidate]) -> list[tuple[Candidate, str | None]]:
        """Best first, each with what the reward model read. An empty reply never beats one that says something."""
        with tracing.child("rank"):
            spoken = [candidate for candidate in candidates if candidate.text.strip()]
            texts = list[str]()
            scores = [candidate.mean_log_probability for candidate in spoken]
            if self._reward and len(spoken) > 1:
                work = self._compute.submit(
                    self._reward.score, prompt.conversation, prompt.text, [c.text for c in spoken]
                )
                texts, scores = await asyncio.wrap_future(work)
            order = sorted(range(len(spoken)), key=lambda index: -scores[index])
        empty = [(candidate, None) for candidate in candidates if candidate not in spoken]
        return [*((spoken[index], texts[index] if texts else None) for index in order), *empty]

    def _room(self, params: GenerationParams) -> int:
        if params.max_output_tokens >= self.engine.context:
            raise InvalidInputError(f"max_output_tokens: the model's whole context is {self.engine.context} tokens")
        return self.engine.context - params.max_output_tokens

    def _known(self, ids: list[int]) -> list[int]:
        if max(ids) >= self._vocabulary.size:
            raise InvalidInputError(f"prompt: the model has no embedding for token {max(ids)}")
        return ids


def usage_of(prompt: Prompt, candidates: list[Candidate]) -> Usage:
    generated = sum(candidate.tokens for candidate in candidates)
    return Usage(prompt_tokens=len(prompt.ids), completion_tokens=generated, total_tokens=len(prompt.ids) + generated)
