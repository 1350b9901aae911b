"""Generates and ranks the replies to one run's requests."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from seatrial_common.contract.generation import GenerationParams
from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai import UNLIMITED, ChatRequest, RewardRequest, Serving
from seatrial_common.contract.predict import Controls, Cut, PredictorConfig, PredictRequest, PredictResponse, Usage
from seatrial_common.telemetry import tracing
from seatrial_common.telemetry.inference import note
from seatrial_models.configs import Json
from seatrial_predictor.engines.port import Alternatives, Engine, GenerationRequest, Tenant
from seatrial_predictor.front.candidates import Candidate
from seatrial_predictor.front.chat_template import ChatTemplate
from seatrial_predictor.front.formats import BrokenTemplateError, Formats, name_of
from seatrial_predictor.front.layout import Conversation
from seatrial_predictor.front.prompt_builder import ContextLengthError, Prompt, PromptBuilder
from seatrial_predictor.front.runners_up import RunnerUpCache
from seatrial_predictor.front.vocabulary import Vocabulary
from seatrial_predictor.shares import Share

if TYPE_CHECKING:
    from seatrial_predictor.front.reward import Reward


@dataclass(frozen=True)
class SamplingOptions:
    """The sampling options that only OpenAI's routes can set."""

    logit_bias: Mapping[int, float] = field(default_factory=dict)
    end_tokens: frozenset[int] = frozenset()
    alternatives: int | None = None
    """How many of the likeliest tokens to report at each place, or None if no log-probabilities are wanted."""
    schema: Json | None = None
    grammar: object = None
    """The schema as the engine has compiled it."""


_NO_OPTIONS = SamplingOptions()


def _cut_of(candidate: Candidate, prompt: Prompt, params: GenerationParams) -> Cut | None:
    """Return why a reply was cut, or None if it ended with an end token or with its format's end of a turn."""
    if not candidate.stopped:
        is_at_limit = candidate.tokens >= params.max_output_tokens
        return Cut(cause="max_output_tokens" if is_at_limit else "context", tokens=candidate.tokens)
    if candidate.stopping_word and candidate.stopping_word not in prompt.reply.stopping_words:
        return Cut(cause="stopping_word", stopping_word=candidate.stopping_word)
    return None


class Predictor:
    """Serves one run: it builds prompts, has the engine sample candidates, and ranks them."""

    def __init__(
        self,
        config: PredictorConfig,
        vocabulary: Vocabulary,
        formats: Formats,
        engine: Engine,
        reward: "Reward | None",
        compute: Executor,
        tenant: Tenant,
        share: Share,
    ) -> None:
        self.share = share
        self.in_thread = share.in_thread
        self.tenant = tenant
        self.params = config.generation_params
        self.formats = formats
        self.engine = engine
        self.vocabulary = vocabulary
        self.prompt_builder = PromptBuilder(formats, vocabulary, engine.context)
        self._explicit_temperature = self.params.temperature if "temperature" in config.explicit else None
        self._reward = reward
        self._compute = compute
        self._runners_up = RunnerUpCache(config.max_cached_responses)
        self._ranking = asyncio.Lock()

    async def serving(self) -> Serving:
        """Describe the model's context length and prompt formats, for `/v1/models`."""
        try:
            chat = await self.in_thread(self.formats.for_chat)
        except BrokenTemplateError:
            chat = None
        return Serving(
            max_model_len=self.engine.context,
            predict_format=name_of(self.formats.configured),
            chat_format=name_of(chat) if chat else "chat_template",
            reasons=isinstance(chat, ChatTemplate) and chat.thoughts is not None,
            temperature=self._explicit_temperature,
        )

    async def predict(self, request: PredictRequest) -> PredictResponse:
        """Answer a `/predict` request with its best candidate, or with a runner-up cached for the same request."""
        request = request.with_system_prompt(self.formats.system_prompt)
        if runner_up := await self.share.on_loop(self._runners_up.take, request):
            return runner_up
        prompt_format = (
            await self.in_thread(self.formats.for_chat) if request.prefer_chat_template else self.formats.configured
        )
        conversational = request.prefer_chat_template and isinstance(prompt_format, ChatTemplate)
        defaults = self.formats.conversational_params if conversational else self.params
        params = defaults.overridden_by(request.generation_params)
        with tracing.child("format"):
            prompt = await self.in_thread(
                lambda: self.prompt_builder.for_predict(Conversation.of(request), prompt_format, params)
            )
        candidates = await self.generate(prompt, params, request)
        ranked: dict[str, PredictResponse] = {}
        for candidate, reward_input in await self.rank(prompt, candidates):
            response = PredictResponse(
                predictions=[candidate.text.strip()],
                model_input=prompt.text,
                reward_input=reward_input,
                usage=usage_of(len(prompt.ids), 0),  # A runner-up costs no new tokens.
                cut=_cut_of(candidate, prompt, params),
            )
            ranked.setdefault(response.predictions[0], response)
        best, *others = ranked.values()
        await self.share.on_loop(self._runners_up.keep, request, [other for other in others if other.predictions[0]])
        return best.model_copy(update={"usage": usage_of(len(prompt.ids), sum(each.tokens for each in candidates))})

    def engine_request(
        self, prompt: Prompt, params: GenerationParams, controls: Controls, options: SamplingOptions = _NO_OPTIONS
    ) -> GenerationRequest:
        """Build the engine's request, lowering the limit on the reply's length to what the context has room for."""
        room = self.engine.room(len(prompt.ids), GenerationRequest(prompt.ids, params).candidates)
        if controls.ignore_eos and room < params.max_output_tokens < UNLIMITED:
            raise ContextLengthError(self.engine.context, f"the prompt leaves each reply only {room}")
        words = [*params.stopping_words, *prompt.reply.stopping_words]
        ends = self.vocabulary.end_tokens | prompt.reply.end_tokens | options.end_tokens
        limits = {"max_output_tokens": min(params.max_output_tokens, room)}
        return GenerationRequest(
            prompt.ids,
            params.model_copy(update={**limits, "stopping_words": [] if controls.ignore_eos else words}),
            controls.seed,
            frozenset() if controls.ignore_eos else ends,
            controls.no_cache,
            options.logit_bias,
            options.alternatives or 0,
            options.alternatives is not None,
            options.schema,
            self.tenant,
            options.grammar,
        )

    async def generate(
        self,
        prompt: Prompt,
        params: GenerationParams,
        controls: Controls,
        on_growth: Callable[[int, Candidate], None] | None = None,
        options: SamplingOptions = _NO_OPTIONS,
    ) -> list[Candidate]:
        """Sample `best_of` candidates, or one if they would all be the same. `on_growth` is called for each token."""
        request = self.engine_request(prompt, params, controls, options)
        params = request.params
        candidates = await self.share.on_loop(
            lambda: [Candidate(request, self.vocabulary, prompt.reply) for _ in range(request.candidates)]
        )

        def on_token(index: int, token: int, log_probability: float, alternatives: Alternatives) -> bool:
            goes_on = candidates[index].add(token, log_probability, alternatives)
            if on_growth:
                on_growth(index, candidates[index])
            return goes_on

        if params.max_output_tokens:
            with tracing.child("generate"):
                await self.engine.generate(request, on_token)
        for candidate in candidates:
            await self.share.on_loop(candidate.finish)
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
        """Return the candidates best first, each with the text that the reward model read.

        Without a reward model, the mean log-probability decides. Empty replies always come last.
        """
        with tracing.child("rank"):
            nonempty = [candidate for candidate in candidates if candidate.text.strip() or candidate.reply.calls]
            texts = list[str]()
            scores = [candidate.mean_log_probability for candidate in nonempty]
            if self._reward and len(nonempty) > 1:
                texts = await self.in_thread(
                    self._reward.texts, prompt.conversation, prompt.text, [c.text for c in nonempty]
                )
                scores = await self._rewards(self._reward, texts)
            ranking = sorted(range(len(nonempty)), key=lambda index: -scores[index])
        empty = [(candidate, None) for candidate in candidates if candidate not in nonempty]
        return [*((nonempty[index], texts[index] if texts else None) for index in ranking), *empty]

    async def score(self, request: RewardRequest) -> list[float]:
        """Return the reward of each reply, as if this model had written it."""
        if self._reward is None:
            raise InvalidInputError("the submission has no reward_repo")
        chat = ChatRequest(messages=request.messages)
        prompt = await self.in_thread(self.prompt_builder.for_chat, chat, self.formats.openai_params, False)
        texts = await self.in_thread(self._reward.texts, prompt.conversation, prompt.text, request.replies)
        return await self._rewards(self._reward, texts)

    async def _rewards(self, reward: "Reward", texts: list[str]) -> list[float]:
        """Score texts with the reward model. A run has one batch waiting at a time, so that runs alternate."""
        scores = []
        async with self._ranking:
            for batch in reward.short_batches(texts) if self.share.has_neighbours else [texts]:
                scores += await self.engine.run_in_turn(self.tenant, self._compute, partial(reward.rewards, batch))
        return scores


def usage_of(prompt_tokens: int, generated: int) -> Usage:
    return Usage(prompt_tokens=prompt_tokens, completion_tokens=generated, total_tokens=prompt_tokens + generated)
