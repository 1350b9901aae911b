"""From a conversation or a text to ranked replies."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.openai import UNLIMITED, Serving
from seatrial_common.contract.predict import Controls, PredictorConfig, PredictRequest, PredictResponse, Usage
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.inference import note
from seatrial_models.configs import Json
from seatrial_predictor.engines.port import Alternatives, Engine, GenerationRequest, Tenant
from seatrial_predictor.front.candidates import Candidate
from seatrial_predictor.front.chat_template import ChatTemplate
from seatrial_predictor.front.formats import BrokenTemplateError, Formats, name_of
from seatrial_predictor.front.prompting import ContextLengthError, Prompt, Prompter
from seatrial_predictor.front.prompts import Conversation
from seatrial_predictor.front.runners_up import RunnerUpCache
from seatrial_predictor.front.vocabulary import Vocabulary

if TYPE_CHECKING:
    from seatrial_predictor.front.reward import Reward

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 2


@dataclass(frozen=True)
class Steering:
    """What only OpenAI's routes can ask of the sampling."""

    logit_bias: Mapping[int, float] = field(default_factory=dict)
    end_tokens: frozenset[int] = frozenset()
    alternatives: int = 0
    schema: Json | None = None


_UNSTEERED = Steering()


class Predictor:
    def __init__(
        self,
        config: PredictorConfig,
        vocabulary: Vocabulary,
        formats: Formats,
        engine: Engine,
        reward: "Reward | None",
        compute: Executor,
        tenant: Tenant,
    ) -> None:
        self.tenant = tenant
        self.params = config.generation_params
        self.formats = formats
        self.engine = engine
        self.vocabulary = vocabulary
        self.prompter = Prompter(formats, vocabulary, engine.context)
        self._own_temperature = self.params.temperature if "temperature" in config.explicit else None
        self._reward = reward
        self._compute = compute
        self._spares = RunnerUpCache(config.max_cached_responses)
        self._threads = asyncio.Semaphore(_THREADS)

    async def in_thread(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """For what blocks. However slow one run's template is, it leaves threads for the others."""
        await self._threads.acquire()
        thread = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
        thread.add_done_callback(lambda _: self._threads.release())
        return await asyncio.shield(thread)

    async def serving(self) -> Serving:
        try:
            chat = await self.in_thread(self.formats.for_chat)
        except BrokenTemplateError:
            chat = None
        return Serving(
            max_model_len=self.engine.context,
            predict_format=name_of(self.formats.own),
            chat_format=name_of(chat) if chat else "chat_template",
            reasons=isinstance(chat, ChatTemplate) and chat.thoughts is not None,
            temperature=self._own_temperature,
        )

    async def predict(self, request: PredictRequest) -> PredictResponse:
        if spare := self._spares.take(request):
            return spare
        chosen = await self.in_thread(self.formats.for_chat) if request.prefer_chat_template else self.formats.own
        conversational = request.prefer_chat_template and isinstance(chosen, ChatTemplate)
        usual = self.formats.conversational_params if conversational else self.params
        params = usual.overridden_by(request.generation_params)
        with tracing.child("format"):
            prompt = await self.in_thread(self.prompter.for_predict, Conversation.of(request), chosen, params)
        candidates = await self.generate(prompt, params, request)
        ranked: dict[str, str | None] = {}
        for candidate, reward_input in await self.rank(prompt, candidates):
            ranked.setdefault(candidate.text.strip(), reward_input)
        unspent = usage_of(len(prompt.ids), 0)
        best, *others = (
            PredictResponse(predictions=[text], model_input=prompt.text, reward_input=reward_input, usage=unspent)
            for text, reward_input in ranked.items()
        )
        self._spares.keep(request, [other for other in others if other.predictions[0]])
        return best.model_copy(update={"usage": usage_of(len(prompt.ids), sum(each.tokens for each in candidates))})

    def order_for(
        self, prompt: Prompt, params: GenerationParams, controls: Controls, steering: Steering = _UNSTEERED
    ) -> GenerationRequest:
        """A limit on the reply's length is a ceiling, so the context's end may come first."""
        room = self.engine.room(len(prompt.ids), GenerationRequest(prompt.ids, params).candidates)
        if controls.ignore_eos and room < params.max_output_tokens < UNLIMITED:
            raise ContextLengthError(self.engine.context, f"the prompt leaves each reply only {room}")
        words = [*params.stopping_words, *prompt.reply.stopping_words]
        ends = self.vocabulary.end_tokens | prompt.reply.end_tokens | steering.end_tokens
        limits = {"max_output_tokens": min(params.max_output_tokens, room)}
        return GenerationRequest(
            prompt.ids,
            params.model_copy(update={**limits, "stopping_words": [] if controls.ignore_eos else words}),
            controls.seed,
            frozenset() if controls.ignore_eos else ends,
            controls.no_cache,
            steering.logit_bias,
            steering.alternatives,
            steering.schema,
            self.tenant,
        )

    async def generate(
        self,
        prompt: Prompt,
        params: GenerationParams,
        controls: Controls,
        on_growth: Callable[[int, Candidate], None] | None = None,
        steering: Steering = _UNSTEERED,
    ) -> list[Candidate]:
        """`best_of` of them, or one if they would all be the same."""
        order = self.order_for(prompt, params, controls, steering)
        params = order.params
        candidates = [Candidate(order, self.vocabulary, prompt.reply) for _ in range(order.candidates)]

        def on_token(index: int, token: int, log_probability: float, alternatives: Alternatives) -> bool:
            goes_on = candidates[index].add(token, log_probability, alternatives)
            if on_growth:
                on_growth(index, candidates[index])
            return goes_on

        if params.max_output_tokens:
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
            spoken = [candidate for candidate in candidates if candidate.text.strip() or candidate.reply.calls]
            texts = list[str]()
            scores = [candidate.mean_log_probability for candidate in spoken]
            if self._reward and len(spoken) > 1:
                texts = await self.in_thread(
                    self._reward.texts, prompt.conversation, prompt.text, [c.text for c in spoken]
                )
                scores = await asyncio.wrap_future(self._compute.submit(self._reward.rewards, texts))
            order = sorted(range(len(spoken)), key=lambda index: -scores[index])
        empty = [(candidate, None) for candidate in candidates if candidate not in spoken]
        return [*((spoken[index], texts[index] if texts else None) for index in order), *empty]


def usage_of(prompt_tokens: int, generated: int) -> Usage:
    return Usage(prompt_tokens=prompt_tokens, completion_tokens=generated, total_tokens=prompt_tokens + generated)
