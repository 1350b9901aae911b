"""OpenAI's completions and chat completions, whole and streamed."""

import asyncio
import json
import time
import uuid
from typing import TYPE_CHECKING, Any

from aiohttp import web

from seatrial_common.contract.openai import ChatRequest, CompletionRequest, OpenAiRequest
from seatrial_common.errors import as_seatrial_error
from seatrial_common.process.http import error_body
from seatrial_predictor.front.candidates import Candidate
from seatrial_predictor.front.predictor import Predictor, Prompt, usage_of
from seatrial_predictor.front.prompts import Conversation, Turn

if TYPE_CHECKING:
    from seatrial_common.contract.generation import GenerationParams

Json = dict[str, Any]


class Completion:
    """The answer to one request."""

    def __init__(self, predictor: Predictor, asked: OpenAiRequest, model: str) -> None:
        self._predictor = predictor
        self._asked = asked
        self._chat = isinstance(asked, ChatRequest)
        self._params: GenerationParams = predictor.params.overridden_by(asked.generation_params())
        kind = ("chat.completion.chunk" if asked.stream else "chat.completion") if self._chat else "text_completion"
        name = f"{'chatcmpl' if self._chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._envelope = {"id": name, "object": kind, "created": int(time.time()), "model": model}

    async def answer(self, request: web.Request) -> web.StreamResponse:
        prompt = await self._prompt()
        n = self._asked.n
        if self._asked.stream:
            return await self._stream(request, prompt)
        chosen = candidates = await self._predictor.generate(prompt, self._params, self._asked)
        if len(candidates) > n:
            chosen = [candidate for candidate, _ in await self._predictor.rank(prompt, candidates)]
        choices = [self._choice(at, self._shown(each.text), each) for at, each in enumerate((chosen * n)[:n])]
        return web.json_response({**self._envelope, "choices": choices, "usage": vars(usage_of(prompt, candidates))})

    async def _prompt(self) -> Prompt:
        asked = self._asked
        predictor = self._predictor
        if isinstance(asked, CompletionRequest):
            return await predictor.raw_prompt(asked.prompt, self._params)
        assert isinstance(asked, ChatRequest)
        persona = "\n\n".join(each.content for each in asked.messages if each.role in ("system", "developer"))
        turns = [
            Turn(each.role == "user", each.content) for each in asked.messages if each.role in ("user", "assistant")
        ]
        formatter = await asyncio.to_thread(predictor.formats.for_chat)
        return await predictor.prompt_for(Conversation(turns, persona), formatter, self._params)

    async def _stream(self, request: web.Request, prompt: Prompt) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        await response.prepare(request)
        grown: dict[int, Candidate] = {}
        sent = dict[int, int]()
        stirred = asyncio.Event()

        def on_growth(index: int, candidate: Candidate) -> None:
            grown[index] = candidate
            stirred.set()

        async def send(index: int, text: str, ended: Candidate | None = None) -> None:
            text = self._shown(text)
            if len(text) > sent.get(index, -1) or ended:
                choice = self._choice(index, text[sent.get(index, 0) :], ended, first=index not in sent)
                sent[index] = len(text)
                await _send(response, {**self._envelope, "choices": [choice]})

        work = asyncio.ensure_future(self._predictor.generate(prompt, self._params, self._asked, on_growth))
        work.add_done_callback(lambda _: stirred.set())
        try:
            while await stirred.wait() and not work.done():
                stirred.clear()
                while grown:
                    index, candidate = grown.popitem()
                    await send(index, candidate.settled_text())
            candidates = work.result()
            n = self._asked.n
            for index, candidate in enumerate((candidates * n)[:n]):
                await send(index, candidate.text, candidate)
            if self._asked.stream_options.include_usage:
                await _send(response, {**self._envelope, "choices": [], "usage": vars(usage_of(prompt, candidates))})
            await response.write(b"data: [DONE]\n\n")
        except ConnectionError:
            pass  # The client has left.
        except Exception as error:
            await _send(response, error_body("generation_failed", as_seatrial_error(error).message))
        finally:
            work.cancel()
        return response

    def _shown(self, text: str) -> str:
        return text.lstrip() if self._chat else text

    def _choice(self, index: int, text: str, ended: Candidate | None, first: bool = True) -> Json:
        content: Json = {"text": text}
        if self._chat:
            message = {**({"role": "assistant"} if first else {}), "content": text}
            content = {"delta" if self._asked.stream else "message": message}
        reason = ended and ("stop" if ended.stopped else "length")
        return {"index": index, **content, "logprobs": None, "finish_reason": reason}


async def _send(response: web.StreamResponse, event: Json) -> None:
    await response.write(f"data: {json.dumps(event)}\n\n".encode())
