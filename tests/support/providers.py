"""A stand-in for a provider of hosted models, which is as strict as OpenAI's API is.

Its fields are those of the installed `openai` package's `CompletionCreateParamsBase`, and its replies are built from
that package's types. Its errors have the shape that the package's `APIStatusError` reads.
"""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsBase

from seatrial_common.process.probes import serve_http

PROVIDER_KEY = "sk-provider-0123456789abcdef"

_FIELDS = {*CompletionCreateParamsBase.__annotations__, "stream"}


def refusal(status, message, code=None, **headers):
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return web.json_response({"error": error}, status=status, headers=headers)


@dataclass
class Provider:
    url: str = ""
    key: str = PROVIDER_KEY
    model_names: tuple = ("big", "thinker")
    text: str = "Hello from afar."
    usage: dict = field(default_factory=lambda: {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15})
    bodies: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    planned: list = field(default_factory=list)
    """Responses to give before it answers as usual again."""

    def entry(self, **more):
        """What an operator lists."""
        return {"url": self.url, "api_key": self.key, "prices": {"input": 0.001, "output": 0.002}, **more}

    async def chat(self, request):
        self.bodies.append(body := await request.json())
        self.headers.append(dict(request.headers))
        if (given := request.headers.get("Authorization", "")) != f"Bearer {self.key}":
            return refusal(401, f"Incorrect API key provided: {given}.", "invalid_api_key")
        if self.planned:
            return self.planned.pop(0)
        if unknown := body.keys() - _FIELDS:
            return refusal(400, f"Unrecognized request argument supplied: {', '.join(sorted(unknown))}")
        if body["model"] not in self.model_names:
            return refusal(404, f"The model `{body['model']}` does not exist.", "model_not_found")
        if body["model"] == "thinker" and "max_tokens" in body:
            message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            return refusal(400, message, "unsupported_parameter")
        only_thinks = body["model"] == "thinker" and body.get("max_completion_tokens", 1000) < 1000
        text, ending = ("", "length") if only_thinks else (self.text, "stop")
        envelope = {"id": "chatcmpl-1", "created": 1, "model": f"{body['model']}-2026-01-01"}
        if not body.get("stream"):
            choice = {"index": 0, "finish_reason": ending, "message": {"role": "assistant", "content": text}}
            reply = ChatCompletion(**envelope, object="chat.completion", choices=[choice], usage=self.usage)
            return web.json_response(text=reply.model_dump_json())
        deltas = [{"delta": {"role": "assistant", "content": piece}} for piece in (text[:5], text[5:])]
        parts = [{"choices": [{"index": 0, **each}]} for each in (*deltas, {"delta": {}, "finish_reason": ending})]
        parts += [{"choices": [], "usage": self.usage}] * body.get("stream_options", {}).get("include_usage", False)
        chunks = [ChatCompletionChunk(**envelope, object="chat.completion.chunk", **each) for each in parts]
        return stream(*(f"data: {each.model_dump_json()}\n\n" for each in chunks), "data: [DONE]\n\n")

    async def models(self, _request):
        return web.json_response({"object": "list", "data": [{"id": "big", "context_length": 4000}]})


def stream(*pieces):
    return web.Response(text="".join(pieces), content_type="text/event-stream")


def event(**fields):
    return f"data:{json.dumps(fields)}\r\n\r\n"


@asynccontextmanager
async def provider():
    stand_in = Provider()
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", stand_in.chat), web.get("/v1/models", stand_in.models)])
    async with serve_http(app, "127.0.0.1", 0) as port:
        stand_in.url = f"http://127.0.0.1:{port}/v1"
        yield stand_in
