"""OpenAI's completions and chat completions, whole and streamed."""

import asyncio
import json
import time
import uuid
from collections.abc import Callable
from dataclasses import replace

import structlog
from aiohttp import web

from seatrial_common.contract.api import PROMPT_TOKENS_HEADER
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
from seatrial_predictor.front.predictor import Predictor, SamplingOptions, usage_of
from seatrial_predictor.front.prompt_builder import Prompt
from seatrial_predictor.front.replies import Reply

OnGrowth = Callable[[int, Candidate], None]

log = structlog.get_logger()

_SHARED_PROMPTS = 16
"""How many of a request's prompts are worked on at once, on a server that has other runs."""
_MAX_ECHOED_LOGPROBS = 2**21
_ENCODED_AT_ONCE = 32


class Completion:
    """Generates and sends the answer to one completion or chat request."""

    def __init__(self, predictor: Predictor, body: OpenAiRequest, model: str) -> None:
        self._predictor = predictor
        self._body = body
        self._params = predictor.formats.openai_params.overridden_by(body.generation_params())
        self._options = SamplingOptions(body.logit_bias, frozenset(body.stop_token_ids), body.alternatives)
        chat = isinstance(body, ChatRequest)
        kind = ("chat.completion.chunk" if body.stream else "chat.completion") if chat else "text_completion"
        name = f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._envelope = {"id": name, "object": kind, "created": int(time.time()), "model": model}
        self._choices: dict[int, TextChoice | ChatChoice] = {}
        self._prompt_tokens = self._completion_tokens = 0

    async def answer(self, request: web.Request) -> web.StreamResponse:
        with tracing.child("format"):
            prompts = await self._predictor.in_thread(self._checked_prompts)
        if self._body.stream:
            return await self._stream(request, prompts)
        chosen = await self._complete_all(prompts, None)
        encoded = await self._predictor.in_thread(
            lambda: _encode({**self._envelope, "choices": self._final_chunks(chosen), "usage": self._usage}).encode()
        )
        return web.Response(body=encoded, content_type="application/json", charset="utf-8")

    def _checked_prompts(self) -> list[Prompt]:
        """Build the prompts and check that they can be answered, so that a stream is refused before it begins."""
        body, prompts = self._body, self._prompts()
        for prompt in prompts:
            self._predictor.engine_request(prompt, self._params, body)
        if isinstance(body, CompletionRequest) and body.echo and body.alternatives is not None:
            count = sum(len(prompt.ids) for prompt in prompts) * body.n * (body.alternatives + 1)
            if count > _MAX_ECHOED_LOGPROBS:
                raise InvalidInputError(
                    f"echo: it has {count:,} log-probabilities; the limit is {_MAX_ECHOED_LOGPROBS:,}"
                )
        return prompts

    def _prompts(self) -> list[Prompt]:
        """Validate the request against the model, apply its schema, and build its prompts. This blocks."""
        body = self._body
        prompt_builder = self._predictor.prompt_builder
        prompt_builder.check_token_ids("logit_bias", body.logit_bias)
        prompt_builder.check_token_ids("stop_token_ids", body.stop_token_ids)
        if isinstance(body, CompletionRequest):
            self._constrain([], body.response_format.wanted)
            return [prompt_builder.for_completion(text_or_ids) for text_or_ids in body.prompts]
        assert isinstance(body, ChatRequest)
        functions = [tool.function for tool in body.callable_tools]
        answer = None if body.must_call else body.response_format.wanted
        self._constrain(functions if body.must_call or answer is not None else [], answer)
        self._envelope["prompt_format"] = name_of(self._predictor.formats.for_chat())
        return [prompt_builder.for_chat(body, self._params, self._options.schema is not None)]

    def _constrain(self, functions: list[Function], answer: Json | None) -> None:
        """Constrain decoding to a call of one of the functions or to the answer's schema, if either is given."""
        if functions or answer is not None:
            if self._body.ignore_eos:
                raise InvalidInputError("ignore_eos: a reply that follows a schema must be able to end")
            self._options = self._constrained(self._options, functions, answer)
        if answer is not None or (isinstance(self._body, ChatRequest) and self._body.callable_tools):
            # The submitter's stopping words are meant for conversation, and would cut JSON short.
            self._params = self._params.model_copy(update={"stopping_words": self._body.stop or []})

    def _constrained(self, options: SamplingOptions, functions: list[Function], answer: Json | None) -> SamplingOptions:
        """Add a schema to the options, compiled once for all of the request's prompts. This blocks."""
        schema = schemas.schema_for(functions, answer)
        return replace(options, schema=schema, grammar=self._predictor.engine.compile(schema))

    async def _complete_all(self, prompts: list[Prompt], on_growth: OnGrowth | None) -> list[Candidate]:
        """Generate for all prompts concurrently, and return the candidates in the order of their choices."""
        slots = asyncio.Semaphore(_SHARED_PROMPTS if self._predictor.share.has_neighbours else len(prompts))

        async def complete(at: int) -> list[Candidate]:
            async with slots:
                return await self._complete(at * self._body.n, prompts[at], on_growth)

        work = [asyncio.ensure_future(complete(at)) for at in range(len(prompts))]
        try:
            return [candidate for chosen in await asyncio.gather(*work) for candidate in chosen]
        finally:
            for each in work:
                each.cancel()

    async def _complete(self, first: int, prompt: Prompt, on_growth: OnGrowth | None) -> list[Candidate]:
        """Generate the `n` choices of one prompt, whose indexes begin at `first`."""
        body = self._body
        await self._create_choices(range(first, first + body.n), prompt)
        shifted = on_growth and (lambda index, candidate: on_growth(first + index, candidate))
        chosen = await self._predictor.generate(prompt, self._params, body, shifted, self._options)
        self._prompt_tokens += len(prompt.ids)
        self._completion_tokens += sum(candidate.tokens for candidate in chosen)
        if len(chosen) > body.n:
            chosen = [candidate for candidate, _ in await self._predictor.rank(prompt, chosen)][: body.n]
        for candidate in chosen:
            await self._correct_invalid_call(candidate.reply)
        return (chosen * body.n)[: body.n]

    async def _correct_invalid_call(self, reply: Reply) -> None:
        """If a reply's only call breaks a strict schema, have the model write it again, constrained by that schema."""
        body, predictor = self._body, self._predictor
        if not (reply.invalid_call and isinstance(body, ChatRequest)):
            return
        function = next(tool.function for tool in body.callable_tools if tool.function.name == reply.invalid_call.name)
        params = self._params.model_copy(update={"best_of": 1, "stopping_words": []})
        prompt = await predictor.in_thread(predictor.prompt_builder.for_chat, body, params, True)
        options = await predictor.in_thread(self._constrained, SamplingOptions(), [function], None)
        (again,) = await predictor.generate(prompt, params, body, None, options)
        self._completion_tokens += again.tokens
        if again.reply.calls:
            reply.correct(again.reply.calls[0])

    async def _create_choices(self, indexes: range, prompt: Prompt) -> None:
        """Create the serializers of a prompt's choices, scoring the prompt if its log-probabilities are echoed."""
        body = self._body
        vocabulary = self._predictor.vocabulary
        logprobs = body.alternatives is not None
        if isinstance(body, ChatRequest):
            self._choices |= {
                index: ChatChoice(index, vocabulary, logprobs, body.stream, body.continues) for index in indexes
            }
            return
        echo = None
        if isinstance(body, CompletionRequest) and body.echo:
            predictor = self._predictor
            scores = (
                await predictor.engine.score(prompt.ids, self._options.alternatives or 0, predictor.tenant)
                if logprobs
                else []
            )
            echo = Echo(prompt.text, prompt.ids, scores)
        self._choices |= {index: TextChoice(index, vocabulary, logprobs, echo) for index in indexes}

    def _final_chunks(self, chosen: list[Candidate]) -> list[Json | None]:
        return [self._choices[index].next_chunk(candidate, ended=True) for index, candidate in enumerate(chosen)]

    @property
    def _usage(self) -> Json:
        return usage_of(self._prompt_tokens, self._completion_tokens).model_dump()

    async def _stream(self, request: web.Request, prompts: list[Prompt]) -> web.StreamResponse:
        """Send the answer as server-sent events while it is generated."""
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        response.headers[PROMPT_TOKENS_HEADER] = str(sum(len(prompt.ids) for prompt in prompts))
        await response.prepare(request)
        grown: dict[int, Candidate] = {}
        changed = asyncio.Event()

        def on_growth(index: int, candidate: Candidate) -> None:
            grown[index] = candidate
            changed.set()

        work = asyncio.ensure_future(self._complete_all(prompts, on_growth))
        work.add_done_callback(lambda _: changed.set())
        try:
            while await changed.wait() and not work.done():
                changed.clear()
                while grown:
                    index, candidate = grown.popitem()
                    await self._send_growth(response, index, candidate, ended=False)
            for index, candidate in enumerate(work.result()):
                await self._send_growth(response, index, candidate, ended=True)
            if self._body.stream_options.include_usage:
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

    async def _send_growth(self, response: web.StreamResponse, index: int, candidate: Candidate, ended: bool) -> None:
        """Send what a candidate has added. An echo with log-probabilities is large, so a thread writes it first."""
        choice, share = self._choices[index], self._predictor.share

        def event(chunk: Json | None, encode: Callable[[Json], str]) -> bytes:
            return f"data: {encode({**self._envelope, 'choices': [chunk]})}\n\n".encode() if chunk else b""

        if isinstance(choice, TextChoice) and choice.has_scored_echo:
            await response.write(await share.in_thread(lambda: event(choice.echo_chunk(), _encode)))
        if data := await share.on_loop(lambda: event(choice.next_chunk(candidate, ended), json.dumps)):
            await response.write(data)


def _encode(value: object, is_choices: bool = False) -> str:
    """Write an answer as JSON in short pieces, since `json.dumps` stops all other threads until it returns."""
    if isinstance(value, dict):
        members = (f"{json.dumps(key)}: {_encode(member, key == 'choices')}" for key, member in value.items())
        return f"{{{', '.join(members)}}}"
    if not isinstance(value, list):
        return json.dumps(value)
    starts = range(0, len(value), _ENCODED_AT_ONCE)
    pieces = (
        map(_encode, value) if is_choices else (json.dumps(value[at : at + _ENCODED_AT_ONCE])[1:-1] for at in starts)
    )
    return f"[{', '.join(pieces)}]"


async def _send(response: web.StreamResponse, event: Json) -> None:
    await response.write(f"data: {json.dumps(event)}\n\n".encode())
