"""OpenAI's completions and chat completions, whole and streamed."""

import asyncio
import json
import time
import uuid
from collections.abc import Callable
from dataclasses import replace

import structlog
from aiohttp import web

from seatrial_common.contract.inbound import InvalidInputError
from seatrial_common.contract.openai import ChatRequest, CompletionRequest, OpenAiRequest
from seatrial_common.contract.openai_chat import Function
from seatrial_common.errors import as_seatrial_error
from seatrial_common.process.http import error_body
from seatrial_common.telemetry import tracing
from seatrial_models.configs import Json
from seatrial_predictor.front import schemas
from seatrial_predictor.front.candidates import Candidate
from seatrial_predictor.front.choices import ChatChoice, Echo, TextChoice
from seatrial_predictor.front.formats import name_of
from seatrial_predictor.front.predictor import Predictor, Steering, usage_of
from seatrial_predictor.front.prompting import Prompt

OnGrowth = Callable[[int, Candidate], None]

log = structlog.get_logger()


class Completion:
    """The answer to one request."""

    def __init__(self, predictor: Predictor, asked: OpenAiRequest, model: str) -> None:
        self._predictor = predictor
        self._asked = asked
        self._params = predictor.formats.openai_params.overridden_by(asked.generation_params())
        self._steering = Steering(asked.logit_bias, frozenset(asked.stop_token_ids), asked.alternatives or 0)
        chat = isinstance(asked, ChatRequest)
        kind = ("chat.completion.chunk" if asked.stream else "chat.completion") if chat else "text_completion"
        name = f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._envelope = {"id": name, "object": kind, "created": int(time.time()), "model": model}
        self._choices: dict[int, TextChoice | ChatChoice] = {}
        self._read = self._written = 0

    async def answer(self, request: web.Request) -> web.StreamResponse:
        with tracing.child("format"):
            prompts = await self._predictor.in_thread(self._prompts)
        for prompt in prompts:  # So that a stream is refused before it begins.
            self._predictor.order_for(prompt, self._params, self._asked)
        if self._asked.stream:
            return await self._stream(request, prompts)
        chosen = await self._complete_all(prompts, None)
        choices = await self._predictor.in_thread(self._last_news, chosen)
        return web.json_response({**self._envelope, "choices": choices, "usage": self._usage})

    def _prompts(self) -> list[Prompt]:
        asked = self._asked
        prompter = self._predictor.prompter
        prompter.refuse_unknown("logit_bias", asked.logit_bias)
        prompter.refuse_unknown("stop_token_ids", asked.stop_token_ids)
        if isinstance(asked, CompletionRequest):
            self._constrain([], asked.response_format.wanted)
            return [prompter.for_completion(given) for given in asked.prompts]
        assert isinstance(asked, ChatRequest)
        functions = [tool.function for tool in asked.callable_tools]
        answer = None if asked.must_call else asked.response_format.wanted
        self._constrain(functions if asked.must_call or answer is not None else [], answer)
        self._envelope["prompt_format"] = name_of(self._predictor.formats.for_chat())
        return [prompter.for_chat(asked, self._params, self._steering.schema is not None)]

    def _constrain(self, functions: list[Function], answer: Json | None) -> None:
        if functions or answer is not None:
            if self._asked.ignore_eos:
                raise InvalidInputError("ignore_eos: a reply that follows a schema must be able to end")
            self._steering = replace(self._steering, schema=schemas.schema_for(functions, answer))
        if answer is not None or (isinstance(self._asked, ChatRequest) and self._asked.callable_tools):
            # The submitter's stopping words are meant for talk, and would cut JSON short.
            self._params = self._params.model_copy(update={"stopping_words": self._asked.stop or []})

    async def _complete_all(self, prompts: list[Prompt], on_growth: OnGrowth | None) -> list[Candidate]:
        work = [
            asyncio.ensure_future(self._complete(at * self._asked.n, it, on_growth)) for at, it in enumerate(prompts)
        ]
        try:
            return [candidate for chosen in await asyncio.gather(*work) for candidate in chosen]
        finally:
            for each in work:
                each.cancel()

    async def _complete(self, first: int, prompt: Prompt, on_growth: OnGrowth | None) -> list[Candidate]:
        """The `n` choices of one prompt, whose indexes begin at `first`."""
        asked = self._asked
        await self._open_choices(range(first, first + asked.n), prompt)
        shifted = on_growth and (lambda index, candidate: on_growth(first + index, candidate))
        chosen = await self._predictor.generate(prompt, self._params, asked, shifted, self._steering)
        self._read += len(prompt.ids)
        self._written += sum(candidate.tokens for candidate in chosen)
        if len(chosen) > asked.n:
            chosen = [candidate for candidate, _ in await self._predictor.rank(prompt, chosen)][: asked.n]
        return (chosen * asked.n)[: asked.n]

    async def _open_choices(self, indexes: range, prompt: Prompt) -> None:
        asked = self._asked
        vocabulary = self._predictor.vocabulary
        logprobs = asked.alternatives is not None
        if isinstance(asked, ChatRequest):
            self._choices |= {it: ChatChoice(it, vocabulary, logprobs, asked.stream, asked.continues) for it in indexes}
            return
        echo = None
        if isinstance(asked, CompletionRequest) and asked.echo:
            predictor = self._predictor
            scores = (
                await predictor.engine.score(prompt.ids, self._steering.alternatives, predictor.tenant)
                if logprobs
                else []
            )
            echo = Echo(prompt.text, prompt.ids, scores)
        self._choices |= {index: TextChoice(index, vocabulary, logprobs, echo) for index in indexes}

    def _last_news(self, chosen: list[Candidate]) -> list[Json | None]:
        return [self._choices[index].news(candidate, ended=True) for index, candidate in enumerate(chosen)]

    @property
    def _usage(self) -> Json:
        return usage_of(self._read, self._written).model_dump()

    async def _stream(self, request: web.Request, prompts: list[Prompt]) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        await response.prepare(request)
        grown: dict[int, Candidate] = {}
        stirred = asyncio.Event()

        def on_growth(index: int, candidate: Candidate) -> None:
            grown[index] = candidate
            stirred.set()

        work = asyncio.ensure_future(self._complete_all(prompts, on_growth))
        work.add_done_callback(lambda _: stirred.set())
        try:
            while await stirred.wait() and not work.done():
                stirred.clear()
                while grown:
                    index, candidate = grown.popitem()
                    if news := self._choices[index].news(candidate, ended=False):
                        await _send(response, {**self._envelope, "choices": [news]})
            for news in self._last_news(work.result()):
                await _send(response, {**self._envelope, "choices": [news]})
            if self._asked.stream_options.include_usage:
                await _send(response, {**self._envelope, "choices": [], "usage": self._usage})
            await response.write(b"data: [DONE]\n\n")
        except ConnectionError:
            pass  # The client has left.
        except Exception as error:
            log.exception("A stream failed")
            await _send(response, error_body("generation_failed", as_seatrial_error(error).message))
        finally:
            work.cancel()
        return response


async def _send(response: web.StreamResponse, event: Json) -> None:
    await response.write(f"data: {json.dumps(event)}\n\n".encode())
